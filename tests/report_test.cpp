// What a job says of its result.

#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;

using Report = WithProgram;

TEST_F(Report, HasEachModulesErrorBesidePlainRoundings) {
  const Outcome outcome = run("quantize model --calibration tokens.jsonl -o out", 2);
  EXPECT_THAT(outcome.log,
              testing::ContainsRegex("model.layers.2.mlp.down_proj +4 bits .* s +error +[0-9.]+%, plain rounding"));
  const Json report = Json::parse(read_file(at("out/report.json")));
  ASSERT_EQ(report["layers"].size(), 3);
  for (const Json& module : report["layers"][2]["modules"]) {
    // Sixteen levels on Gaussian weights leave about a tenth.
    EXPECT_THAT(module["plain_rounding_error"].get<double>(), AllOf(testing::Gt(0.08), testing::Lt(0.13))) << module;
    EXPECT_THAT(module["error"].get<double>(),
                AllOf(testing::Gt(0.01), testing::Lt(module["plain_rounding_error"].get<double>())))
        << module;
  }
  EXPECT_EQ(report["source_bytes"].get<Index>() / 4096, (fs::file_size(at("model/model.safetensors")) - 2048) / 4096);
}

TEST_F(Report, ClosesWithTheFiguresThatEvalGivesForTheSameTokens) {
  write_model(tiny_llama({{"dtype", "float32"}}), at("model"));
  const Samples samples = random_samples({64, 64, 64, 64});
  write("tokens.jsonl", as_json_lines(samples));
  write("last.jsonl", as_json_lines({samples.back()}));
  for (const std::string recipe : {"default", "best"}) {
    const Json quality = quantize(recipe, "--recipe " + recipe)["quality"];
    const Json wanted = run(fmt::format("eval {} --reference model --text last.jsonl --json", recipe)).json();
    EXPECT_EQ(quality["held_out"], false);
    for (const char* figure : {"kl", "perplexity", "reference_perplexity"})
      EXPECT_NEAR(quality[figure], wanted[figure], 0.01 * wanted[figure].get<double>()) << recipe << figure;
  }
}

TEST_F(Report, HoldsOutWindowsOfTextBeyondThoseAskedFor) {
  write("text.txt", some_text(100000));
  for (const std::string source : {"text.txt", "self"}) {
    const Json result =
        run(fmt::format("quantize model --calibration {0} --samples 6 --seq-len 100 --json -o from-{0}", source))
            .json();
    EXPECT_EQ(result["tokens"], 600);
    EXPECT_EQ(result["quality"]["held_out"], true);
  }
}

TEST_F(Report, KeepsNamesAsTextAndPathsPrivate) {
  fs::rename(at("model"), at("<script>a|b"));
  write("<script>a|b/README.md", "\xEF\xBB\xBF---\r\nlicense: apache-2.0\r\n---\r\nlicense: not-this\r\n");
  ASSERT_EQ(run(fmt::format("quantize '{}' --calibration '{}' --skip '<b>|o_proj' -o out", at("<script>a|b"),
                            at("tokens.jsonl")))
                .code,
            0);
  const std::string page = read_file(at("out/report.html"));
  const std::string card = read_file(at("out/README.md"));
  EXPECT_THAT(page, AllOf(HasSubstr("&#60;script&#62;a|b"), Not(HasSubstr("<script")), Not(HasSubstr("<b>")),
                          Not(HasSubstr("http"))));
  EXPECT_THAT(card, AllOf(testing::StartsWith("---\nlicense: apache-2.0\ntags"), HasSubstr(R"(# \<script\>a\|b)")));
  EXPECT_THAT(page + card + read_file(at("out/report.json")), Not(HasSubstr(at("").string())));
  EXPECT_EQ(read_file(at("out/source-README.md")), read_file(at("<script>a|b/README.md")));
  EXPECT_EQ(read_file(at("out/.gitignore")), "/checkpoint/\n");
}

}  // namespace
}  // namespace gptq::test
