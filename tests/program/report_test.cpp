// What a job says of its result.

#include "storage/checkpoint/checkpoint.h"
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
  for (const std::string recipe : {"default", "best"}) {
    const Json quality = quantize_on_text(recipe, "--recipe " + recipe)["quality"];
    const JobRecord job = Checkpoint(at(recipe)).recall().value();
    write("held_out.jsonl", as_json_lines(job.held_out));
    const Json wanted = run(fmt::format("eval {} --reference model --text held_out.jsonl --json", recipe)).json();
    EXPECT_GT(quality["tokens"], 1900);  // all but the first few of each window, with which samples start too
    for (const char* figure : {"kl", "kl_error", "perplexity", "reference_perplexity"})
      EXPECT_NEAR(quality[figure], wanted[figure], 0.06 * wanted[figure].get<double>()) << recipe << figure;
    EXPECT_THAT(read_file(at(recipe) / "README.md"), HasSubstr(" ± "));
  }
}

TEST_F(Report, HasNoFigureWhereCalibrationHasSeenAllTheText) {
  std::string repeated;
  for (int i = 0; i < 200; ++i) repeated += some_text(400);
  write("repeated.txt", repeated);
  for (const std::string source : {"tokens.jsonl", "repeated.txt --samples 20 --seq-len 100"}) {
    fs::remove_all(at("out"));
    const Outcome outcome = run("quantize model -o out --json --calibration " + source);
    EXPECT_TRUE(outcome.json().at("quality").is_null()) << source;
    EXPECT_THAT(outcome.log, HasSubstr("No quality figure"));
    EXPECT_THAT(read_file(at("out/README.md")), Not(HasSubstr("KL")));
  }
}

TEST_F(Report, DropsDuplicateSamples) {
  const Samples two = random_samples({64, 64});
  write("tokens.jsonl", as_json_lines({two[0], two[1], two[0], two[0]}));
  EXPECT_EQ(quantize("out")["samples"], 2);
}

TEST_F(Report, SaysWhenActivationsPassTheRangeOfFloat16) {
  EXPECT_TRUE(quantize("fits").at("exceeds_float16_in_layer").is_null());
  overwrite_tensor(at("model"), "model.layers.1.post_attention_layernorm.weight", {3e4});
  const Outcome outcome = run("quantize model --calibration tokens.jsonl -o out --json --bits 8");
  EXPECT_EQ(outcome.json()["exceeds_float16_in_layer"], 1);
  EXPECT_THAT(outcome.log, HasSubstr("warning: activations pass the range of float16"));
  EXPECT_THAT(read_file(at("out/README.md")), HasSubstr("vllm serve PATH --dtype bfloat16"));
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
