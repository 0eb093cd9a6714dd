#include "model/tokenizer/tokenizer.h"

#include "model/tokenizer/vocabulary.h"
#include "storage/corpus/tokenizer_files.h"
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
  EXPECT_EQ(tokenizer.eos(), GetParam() == "unigram" ? std::optional(tokenizer.encode("<|end|>")[0]) : std::nullopt);
  EXPECT_EQ(tokenizer.bos(), GetParam() == "llama3" ? std::optional(tokenizer.encode("<|end|>")[0]) : std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Tokenizer, Pipelines,
                         testing::Values("falcon", "smollm", "llama3", "normalized", "behaviors", "llama2", "metaspace",
                                         "unigram"),
                         [](const auto& test) { return test.param; });

TEST(RankedTokens, GiveTheIdsOfTiktoken) {
  for (const char* name : {"tekken", "kimi", "tiktoken"}) {
    const auto files = open_model(fixtures() / "tokenizers" / name, "");
    const Tokenizer tokenizer = read_tokenizer(*files);
    const Json cases = Json::parse(read_file(files->path("expected.json")));
    ASSERT_GT(cases.size(), 5);
    for (const Json& example : cases)
      EXPECT_EQ(tokenizer.encode(example["text"].get<std::string>()), example["ids"].get<Tokens>())
          << name << example["text"];
    EXPECT_EQ(tokenizer.bos(), files->has("tekken.json") ? std::optional(1) : std::nullopt);
  }
}

TEST(Vocabulary, GivesTheTextBack) {
  const std::string text = "the naïve 量子化\nlayer";
  for (const std::string name : {"smollm", "llama2"}) {
    const Vocabulary vocabulary(Json::parse(read_file(fixtures() / "tokenizers" / name / "tokenizer.json")));
    std::string bytes;
    for (const Token token : tokenizer_named(name).encode(text)) bytes += vocabulary.bytes_of(token);
    EXPECT_EQ(bytes, vocabulary.marks_word_starts() ? ' ' + text : text);
  }
}

TEST(Tokenizer, ReadsMergesWrittenAsStrings) {
  Json description = Json::parse(description_of("smollm"));
  const Tokens wanted = Tokenizer::parse(description.dump(), "").encode(some_text(500));
  for (Json& merge : description["model"]["merges"])
    merge = fmt::format("{}", fmt::join(merge.get<std::vector<std::string>>(), " "));
  EXPECT_EQ(Tokenizer::parse(description.dump(), "").encode(some_text(500)), wanted);
}

using TokenizerFiles = InFolder;

TEST_F(TokenizerFiles, VocabularyAndMergesStandForATokenizerJson) {
  Json description = Json::parse(description_of("smollm"));
  description["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", false}};
  std::string merges = "#version: 0.2\r\n";
  for (const Json& merge : description["model"]["merges"])
    merges += fmt::format("{}\r\n", fmt::join(merge.get<std::vector<std::string>>(), " "));
  write("merges.txt", merges);
  write("vocab.json", description["model"]["vocab"].dump());
  write("tokenizer_config.json",
        R"({"add_bos_token": true, "bos_token": "<|end|>", "added_tokens_decoder": {"500": {"content": "<|end|>"}}})");
  const Tokenizer tokenizer = read_tokenizer(*open_model(at(""), ""));
  const std::string text = some_text(500) + "<|end|> 1234";
  EXPECT_EQ(tokenizer.encode(text), Tokenizer::parse(description.dump(), "").encode(text));
  EXPECT_EQ(tokenizer.bos(), 500);
}

TEST_F(TokenizerFiles, ALoneSentencePieceModelGivesItsLibrarysIds) {
  const fs::path folder = fixtures() / "tokenizers/unigram";
  write("spiece.model", read_file(folder / "spiece.model"));
  write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  const Tokenizer tokenizer = read_tokenizer(*open_model(at(""), ""));
  const Json example = Json::parse(read_file(folder / "expected.json"))[0];
  EXPECT_EQ(tokenizer.encode(example["text"].get<std::string>()), example["ids"].get<Tokens>());
  EXPECT_EQ(tokenizer.encode("</s>"), Tokens{tokenizer.eos().value()});
  write("spiece.model", "not one");
  EXPECT_THAT(refusal_of([&] { read_tokenizer(*open_model(at(""), "")); }), HasSubstr("not a SentencePiece model"));
}

TEST(Tokenizer, RefusesWhatItWouldGetWrong) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"model": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAB"}})", "damaged"},
      {R"({"model": {"merges": ["no such"]}})", "not in the vocabulary"},
      {R"({"model": {"vocab": 7}})", "not a tokenizer's description"},
      {R"({"model": {"vocab": {"a": 1e117}}})", "not a token's id"},
      {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase"},
      {R"({"pre_tokenizer": {"type": "BertPreTokenizer"}})", "BertPreTokenizer"},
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
