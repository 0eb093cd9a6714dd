#include "model/tokenizer/tokenizer.h"

#include "tests/support/files.h"

namespace gptq::test {
namespace {

std::string description_of(const std::string& name) {
  return read_file(fixtures() / "tokenizers" / name / "tokenizer.json");
}

class Pipelines : public testing::TestWithParam<std::string> {};

TEST_P(Pipelines, GiveTheIdsOfTheTokenizersLibrary) {
  const Tokenizer tokenizer = Tokenizer::parse(description_of(GetParam()), "tokenizer.json");
  const Json cases = Json::parse(read_file(fixtures() / "tokenizers" / GetParam() / "expected.json"));
  ASSERT_GT(cases.size(), 20);
  for (const Json& example : cases) {
    EXPECT_EQ(tokenizer.encode(example["text"].get<std::string>()), example["ids"].get<Tokens>()) << example["text"];
  }
  EXPECT_EQ(tokenizer.bos(), GetParam() == "llama3" ? std::optional(tokenizer.encode("<|end|>")[0]) : std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Tokenizer, Pipelines, testing::Values("falcon", "smollm", "llama3", "normalized", "behaviors"),
                         [](const auto& test) { return test.param; });

TEST(Tokenizer, ReadsMergesWrittenAsStrings) {
  Json description = Json::parse(description_of("smollm"));
  const Tokens wanted = Tokenizer::parse(description.dump(), "").encode(some_text(500));
  for (Json& merge : description["model"]["merges"])
    merge = fmt::format("{}", fmt::join(merge.get<std::vector<std::string>>(), " "));
  EXPECT_EQ(Tokenizer::parse(description.dump(), "").encode(some_text(500)), wanted);
}

TEST(Tokenizer, RefusesWhatItWouldGetWrong) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"merges": ["no such"]}})", "not in the vocabulary"},
      {R"({"model": {"vocab": 7}})", "not a tokenizer's description"},
      {R"({"model": {"vocab": {"a": 1e117}}})", "not a token's id"},
      {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"},
      {R"({"pre_tokenizer": null})", "byte-level"},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}})", "not valid"},
  };
  for (const auto& [changes, named] : cases) {
    Json description = Json::parse(description_of("smollm"));
    description.merge_patch(Json::parse(changes));
    EXPECT_THAT(refusal_of([&] { Tokenizer::parse(description.dump(), "tokenizer.json"); }), HasSubstr(named));
  }
}

}  // namespace
}  // namespace gptq::test
