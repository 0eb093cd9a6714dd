// `eval` and `generate`, through the program.

#include "tests/support/program.h"
#include "worker/inference/scores.h"

namespace gptq::test {
namespace {

using testing::SizeIs;

TEST(Scores, AreTheTextbookStatistics) {
  Scores scores;
  for (int i = 0; i < 1000; ++i) {
    std::array<float, kScoreColumns> row{};
    row[kLoss] = i % 2 == 0 ? 1 : 3;
    row[kReferenceLoss] = row[kLoss] - 0.5F;
    row[kDivergence] = static_cast<float>(i + 1) / 1000;
    row[kAgreement] = i % 4 == 0 ? 0 : 1;
    scores.add_position(row.data(), true);
  }
  const OrderedJson summary = scores.summary(true);
  const double difference = std::exp(2) - std::exp(1.5);
  for (const auto& [name, wanted] : {std::pair{"perplexity", std::exp(2)},
                                     {"perplexity_error", std::exp(2) / std::sqrt(999)},
                                     {"perplexity_difference", difference},
                                     // The losses move together, so pairing takes most of the error away.
                                     {"perplexity_difference_error", difference / std::sqrt(999)},
                                     {"kl", 0.5005},
                                     {"kl_p99", 0.99},
                                     {"top1_agreement", 0.75}})
    EXPECT_NEAR(summary[name], wanted, 0.003 * wanted) << name;
}

using Eval = WithProgram;

TEST_F(Eval, PrintsAllProtocolsSideBySideAsEachDoesAlone) {
  write("a.txt", some_text(2000));
  const Json all = run("eval model --text a.txt --protocol all --seq-len 32 --stride 8 --json").json();
  ASSERT_THAT(all, SizeIs(4));
  for (const auto& [name, result] : all.items()) {
    const std::string stride = name == "strided" ? "--stride 8" : "";
    EXPECT_EQ(run(fmt::format("eval model --text a.txt --protocol {} --seq-len 32 {} --json", name, stride)).json(),
              result);
    EXPECT_EQ(result["text_fingerprint"], all["gptq"]["text_fingerprint"]);
    EXPECT_GT(result["perplexity_error"], 0);
  }
  EXPECT_EQ(all["gptq"]["tokens"], 31 * all["gptq"]["windows"].get<int>());
  EXPECT_EQ(all["llama.cpp"]["tokens"], 15 * all["gptq"]["windows"].get<int>());
  EXPECT_THAT(run("eval model --text a.txt --protocol all").output,
              testing::ContainsRegex("protocol +gptq +llama.cpp +exllama +strided\n"));
}

TEST_F(Eval, PointsOutThePreTokenizedWikiText) {
  write("raw.txt", " \n = One = \n \n the time \n");
  write("tokens.txt", " \n = One = \n \n the <unk> time \n");
  EXPECT_THAT(run("eval model --text tokens.txt").log, HasSubstr("pre-tokenized"));
  EXPECT_THAT(run("eval model --text raw.txt").log, Not(HasSubstr("pre-tokenized")));
}

TEST_F(Eval, AModelDoesNotDifferFromItself) {
  const Json result = run("eval model --reference model --text tokens.jsonl --json").json();
  EXPECT_EQ(result["top1_agreement"], 1);
  EXPECT_EQ(result["perplexity_difference"], 0);
  EXPECT_LT(result["kl_p99"], 1e-6);
}

TEST_F(Eval, ALongTextInRoundsOnSeveralRanksIsTheSumOfItsParts) {
  write_model(tiny_llama({{"num_hidden_layers", 1}}), at("model"));
  const std::string part = as_json_lines(random_samples(std::vector<Index>(50, 200)));
  write("part.jsonl", part);
  write("long.jsonl", part + part + part + part + part);
  const Json once = run("eval model --text part.jsonl --json").json();
  for (const int ranks : {0, 2}) {
    const Json whole = run("eval model --text long.jsonl --json", ranks).json();
    EXPECT_EQ(whole["tokens"], 5 * 50 * 199);
    EXPECT_NEAR(whole["perplexity"], once["perplexity"], 0.01);
  }
}

TEST_F(Eval, RefusesWhatNoProtocolDefines) {
  write("a.txt", some_text(500));
  write("empty.txt", "\n");
  for (const auto& [options, message] : {std::pair{"a.txt --stride 4", "needs --protocol strided"},
                                         {"a.txt --protocol strided --seq-len 8 --stride 9", "only 8 tokens"},
                                         {"a.txt --protocol lama.cpp", "mean llama.cpp?"},
                                         {"tokens.jsonl --protocol exllama", "is a window as it is"},
                                         {"empty.txt", "empty.txt"}})
    EXPECT_THAT(refusal(std::string("eval model --text ") + options), HasSubstr(message));
}

class Generate : public WithProgram {
 protected:
  [[nodiscard]] Json generate(const std::string& arguments) const {
    const Outcome outcome = run("generate --prompt 'the layer' --json " + arguments);
    if (outcome.code != 0) throw Error("generate exited with {}:\n{}{}", outcome.code, outcome.output, outcome.log);
    return outcome.json();
  }
};

TEST_F(Generate, PackedWeightsOfEveryGridGiveEvalsPerplexity) {
  for (const std::string grid : {"--bits 2 --asym", "--bits 3 --act-order", "--group-size 16 --recipe best", "--bits 4",
                                 "--bits 8 --group-size -1", "--scheme fp8", "--bits 8 --activations tensor"}) {
    fs::remove_all(at("out"));
    quantize("out", grid);
    const Json result = generate("out --benchmark 24 --check --temperature 1");
    const double wanted = result["eval_perplexity"];
    EXPECT_NEAR(result["perplexity"], wanted, (grid.find("--bits 8 --a") == 0 || grid[2] == 's' ? 2e-2 : 1e-4) * wanted)
        << grid;
    EXPECT_THAT(result["token_ids"], SizeIs(24));
    EXPECT_GT(result["bandwidth_share"], 0);
  }
}

TEST_F(Generate, StreamsTheTextOnceAndDrawsByTheSeed) {
  const Json greedy = generate("model --tokens 20");
  EXPECT_EQ(run("generate model --prompt 'the layer' --tokens 20", 2).output, greedy["text"].get<std::string>() + '\n');
  const Json drawn = generate("model --tokens 20 --temperature 1");
  EXPECT_NE(drawn, greedy);
  EXPECT_EQ(generate("model --tokens 20 --temperature 1"), drawn);
  EXPECT_NE(generate("model --tokens 20 --temperature 1 --seed 1"), drawn);
  EXPECT_EQ(generate("model --tokens 20 --temperature 1 --top-p 0"), greedy);
}

TEST_F(Generate, StopsAtATokenThatEndsAText) {
  const Json tokens = generate("model --tokens 20 --temperature 1")["token_ids"];
  write("model/generation_config.json", Json{{"eos_token_id", {511, tokens[4]}}}.dump());
  EXPECT_THAT(generate("model --tokens 20 --temperature 1")["token_ids"], SizeIs(5));
}

TEST_F(Generate, LaysAChatOutByTheTemplate) {
  EXPECT_THAT(refusal("generate model --prompt the --chat"), HasSubstr("no chat template"));
  write("model/chat_template.jinja",
        "{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %} layer{% endif %}");
  EXPECT_EQ(run("generate model --prompt the --chat --tokens 1 --json").json()["prompt_ids"],
            generate("model --tokens 1")["prompt_ids"]);
}

TEST_F(Generate, RefusesWhatCannotFit) {
  EXPECT_THAT(refusal("generate model --prompt the --tokens 256"), HasSubstr("context of 256"));
  EXPECT_THAT(refusal("generate model"), HasSubstr("--prompt"));
  EXPECT_THAT(refusal("generate model --prompt the --host-memory 1MiB"), HasSubstr("--host-memory"));
}

}  // namespace
}  // namespace gptq::test
