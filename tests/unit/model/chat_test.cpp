#include "storage/corpus/chats.h"
#include "storage/corpus/tokenizer_files.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;

constexpr const char* kTemplate = "{% for m in messages %}{{ m.role }}: {{ m['content'] + eos_token }}{% endfor %}";

TEST(ChatTemplate, GivesWhatTransformersGives) {
  const Json fixture = Json::parse(read_file(fixtures() / "chat_templates.json"));
  ASSERT_GE(fixture["cases"].size(), 4);
  for (const Json& example : fixture["cases"]) {
    const ChatTemplate layout(example["template"].get<std::string>(), {{"bos_token", "<s>"}, {"eos_token", "</s>"}},
                              "the model");
    EXPECT_EQ(layout.render(fixture["messages"]), example["text"].get<std::string>()) << example["template"];
  }
}

TEST(ChatTemplate, IsAlwaysGivenTheSameDate) {
  EXPECT_EQ(ChatTemplate("{{ strftime_now('%B %d, %Y') }}", Json::object(), "it").render(Json::array({1})),
            "July 26, 2024");
}

TEST(ChatTemplate, RefusesByNameWhatItCannotFollow) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"{% macro a() %}{% endmacro %}", "'macro'"},
      {"{{ messages | tojson }}", "|tojson"},
      {"{{ messages }}", "array"},
      {"{{ 1.5 }}", "1.5"},
      {"{{ lipsum(2) }}", "lipsum"},
      {"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"},
      {"{% if true %}", "no end"},
      {"{{ 'open", "}}"},
      {"{{ a[", "not implemented"},
      {"{{ nothing + 'a' }}", "undefined"},
      {"{{ " + std::string(100000, '(') + " }}", "nested"},
      {"{{ " + std::string(100000, '-') + "1 }}", "parts"},
      {"{% set n = namespace(t='ab') %}{% for a in (',' * 3) %}{% endfor %}", "whole number"}};
  for (const auto& example : cases) {
    EXPECT_THAT(refusal_of([&] {
                  static_cast<void>(ChatTemplate(example.first, Json::object(), "it").render(Json::array({1})));
                }),
                HasSubstr(example.second));
  }
}

class Chats : public WithProgram {
 protected:
  Chats() {
    write("model/tokenizer_config.json",
          Json{{"chat_template", kTemplate}, {"eos_token", {{"content", "<|end|>"}}}}.dump());
  }

  Samples sampled(const std::string& name, const std::string& contents, WindowShape shape = {9, 99}, Index tokens = 999,
                  std::uint64_t seed = 0) const {
    const auto files = open_model(at("model"), "");
    Corpus corpus(write(name, contents));
    const Tokenizer tokenizer = read_tokenizer(*files);
    const ChatTemplate layout = read_chat_template(*files);
    ChatCutter cutter(tokenizer, layout, shape.length);
    Samples samples;
    for (const auto& chat : sample_chats(corpus, cutter, {shape.count, tokens}, seed).chats)
      samples.push_back(chat.tokens);
    return samples;
  }

  static std::string many(int count) {
    std::string lines;
    for (int i = 0; i < count; ++i)
      lines += Json{{"instruction", std::to_string(i)}, {"output", "the stage"}}.dump() + '\n';
    return lines;
  }
};

TEST_F(Chats, EveryFormOfRecordGivesTheTemplatesTokens) {
  const Samples wanted{
      read_tokenizer(*open_model(at("model"), "")).encode("user: Add\n\n{2}<|end|>assistant: \"3\\<|end|>")};
  EXPECT_EQ(
      sampled(
          "a.jsonl",
          R"({"messages": [{"role": "user", "content": "Add\n\n{2}"}, {"role": "assistant", "content": "\"3\\"}]})"),
      wanted);
  EXPECT_EQ(sampled("b.JSON",
                    "\xEF\xBB\xBF[\r\n {\"Conversations\": [\r\n"
                    R"({"From": "human", "value": "Add\n\n{2}"}, {"from": "GPT", "VALUE": "\"3\\"}]} ])"),
            wanted);
  EXPECT_EQ(sampled("c.json.gz",
                    gzipped(R"([{"instruction": "Add", "input": "{2}", "output": "\"3\\", "text": "not this"}])")),
            wanted);
}

TEST_F(Chats, AreChosenByTheSeedUpToACountOrAnAmount) {
  const Samples chosen = sampled("a.jsonl", many(500), {20, 16});
  EXPECT_THAT(chosen, AllOf(testing::SizeIs(20), testing::Each(testing::SizeIs(16))));
  EXPECT_EQ(sampled("a.jsonl", many(500), {20, 16}, 80), Samples(chosen.begin(), chosen.begin() + 5));
  EXPECT_NE(sampled("a.jsonl", many(500), {20, 16}, 999, 1), chosen);
}

TEST_F(Chats, ThatShareALongSystemPromptGiveDifferentSamplesAndAFigureOnWhatIsNew) {
  std::string lines;
  for (int i = 0; i < 300; ++i) {
    const Json chat{{"system", some_text(3000)}, {"instruction", some_text(1000 + i / 2)}, {"output", "so"}};
    lines += chat.dump() + '\n';
  }
  const Samples samples = sampled("chats.jsonl", lines, {16, 128}, 9999);
  EXPECT_EQ(std::set(samples.begin(), samples.end()).size(), 16);

  const Outcome outcome = run("quantize model --calibration chats.jsonl --samples 16 --seq-len 128 --json");
  EXPECT_THAT(outcome.log, AllOf(HasSubstr("16 of 16 conversations are longer than --seq-len"),
                                 HasSubstr("duplicate conversations were dropped")));
  const Json quality = outcome.json()["quality"];
  EXPECT_LT(quality["tokens"], quality["windows"].get<Index>() * 112);  // without the shared start
  const double wanted = run("eval model-gptq --reference model --text chats.jsonl --seq-len 128 --json").json()["kl"];
  EXPECT_NEAR(quality["kl"], wanted, 0.15 * wanted);
}

TEST_F(Chats, AreRefusedByATemplateThatBlowsThemUp) {
  std::string doubling = "{% set ns = namespace(text='0123456789') %}";
  for (int i = 0; i < 26; ++i) doubling += "{% set ns.text = ns.text + ns.text %}";
  write("model/tokenizer_config.json", Json{{"chat_template", doubling + "{{ ns.text[:9] }}"}}.dump());
  EXPECT_THAT(refusal_of([&] { sampled("a.jsonl", many(1)); }), HasSubstr("far more memory"));
}

TEST_F(Chats, GoThroughQuantizeAndEval) {
  write("chats.jsonl", many(50));
  const Json result = run("quantize model --calibration chats.jsonl --samples 30 --json").json();
  EXPECT_EQ(result["samples"], 30);
  EXPECT_TRUE(result["quality"].is_null());  // twenty short chats are too few for a figure
  EXPECT_EQ(run("eval model-gptq --text chats.jsonl --json").json()["windows"], 50);

  write("chats.jsonl", many(2) + R"({"messages": [{"role": "user"}]})");
  EXPECT_THAT(refusal("quantize model --calibration chats.jsonl -o out"),
              AllOf(HasSubstr("chats.jsonl:3"), HasSubstr("'content'")));
  fs::remove(at("model/tokenizer_config.json"));
  EXPECT_THAT(refusal("quantize model --calibration chats.jsonl -o out"), HasSubstr("no chat template"));
}

}  // namespace
}  // namespace gptq::test
