#include <regex>
#include <set>

#include "storage/corpus/data_sets.h"
#include "storage/corpus/windows.h"
#include "tests/support/local_hub.h"

namespace gptq::test {
namespace {

using testing::Each;
using testing::SizeIs;

std::string replaced(const std::string& text, const char* from, const char* to) {
  return std::regex_replace(text, std::regex(from), to);
}

class Corpora : public InFolder {
 protected:
  Samples sampled(const std::string& name, const std::string& contents, WindowShape shape = {4, 16},
                  std::uint64_t seed = 0) {
    Corpus corpus(Lines(write(name, contents)));
    return sample_windows(corpus, tokenizer_, shape, {}, seed).samples;
  }

  static Json first_chat(const fs::path& file) { return Corpus(file).next_chat().value(); }

  Samples rows(const std::string& contents) {
    Corpus corpus(Lines(write("rows", contents)));
    return read_rows(corpus, {.vocabulary = 100, .context = 4}, 1000);
  }

  Tokenizer tokenizer_ = tokenizer_named("smollm");
};

TEST_F(Corpora, NoPartOfAChatIsDropped) {
  const Json wanted = Json::parse(R"([{"role": "system", "content": "s"}, {"role": "user", "content": "q\n\nc"},
                                      {"role": "assistant", "content": "a"}])");
  EXPECT_EQ(first_chat(write("a.jsonl", R"({"system": "s", "instruction": "q", "Context": "c", "response": "a"})")),
            wanted);
  EXPECT_EQ(first_chat(write("b.jsonl",
                             R"({"system": "s", "tools": "", "conversations": [{"from": "human", "value": "q"}]})"))[0],
            wanted[0]);
  for (const auto& [record, named] :
       {std::pair{R"({"tools": [{"name": "f"}], "messages": [{"role": "user", "content": "q"}]})", "'tools'"},
        {R"({"messages": [{"role": "assistant", "content": "", "tool_calls": [{}]}]})", "'tool_calls'"},
        {R"({"conversations": [{"from": "observation", "value": "7"}]})", "'observation'"},
        {R"({"system": "s", "messages": [{"role": "system", "content": "t"}]})", "'system' differs"}})
    EXPECT_THAT(refusal_of([&] { first_chat(write("c.jsonl", record)); }), HasSubstr(named));
}

TEST_F(Corpora, NoStructuredFileIsReadAsProse) {
  for (const char* list : {R"([{"text": "a"}])", "[\n {\n  \"text\": \"a\"\n }\n]", R"({ "text": "a" })"})
    EXPECT_EQ(Corpus(write("data.txt", list)).next_text(), "a") << list;
  EXPECT_EQ(Corpus(write("data.txt", "[1] A note")).next_text(), "[1] A note");
  write("folder/a.txt", "prose");
  write("folder/b.CSV", "text\nrow\n");
  EXPECT_THAT(refusal_of([&] { for (Corpus corpus(at("folder")); corpus.next_text();); }), HasSubstr("is a table"));
}

TEST_F(Corpora, PlainTextGivesTheSameTokensHoweverItWasSaved) {
  const std::string text = some_text(3000);
  const Samples clean = sampled("a.txt", text, {200, 16});
  EXPECT_THAT(clean, Each(SizeIs(16)));
  for (const std::string& variant : {"\xEF\xBB\xBF" + text, replaced(text, "\n", "\r\n"),
                                     text.substr(0, text.size() - 1), text + "\n\n", gzipped(text)}) {
    EXPECT_EQ(sampled("b.TXT", variant, {200, 16}), clean);
  }
}

TEST_F(Corpora, ShortRecordsAreJoinedHoweverTheyWereSaved) {
  std::string records;
  std::string joined;
  for (int i = 0; i < 40; ++i) {
    records += Json{{"text", fmt::format("stage {}", i)}, {"url", i}}.dump() + '\n';
    joined += fmt::format("stage {}\n\n", i);
  }
  const Samples clean = sampled("plain.txt", joined);
  ASSERT_THAT(clean, SizeIs(4));
  for (const std::string& variant : {records, "\xEF\xBB\xBF\n" + replaced(records, "\n", "\r\n \r\n"),
                                     replaced(records, "text", "Text"), gzipped(records)}) {
    EXPECT_EQ(sampled("records.JSONL", variant), clean);
  }
}

TEST_F(Corpora, WindowsComeFromAllOverAndFollowTheSeed) {
  const std::string text = std::string(40000, 'a') + std::string(40000, '-');
  const Samples windows = sampled("long.txt", text, {16, 8});
  const Token dashes = tokenizer_.encode(std::string(64, '-')).front();
  EXPECT_THAT(std::ranges::count_if(windows, [&](const Tokens& window) { return window.front() == dashes; }),
              testing::AllOf(testing::Ge(3), testing::Le(13)));
  EXPECT_NE(sampled("a.txt", some_text(9000), {4, 16}, 1), sampled("a.txt", some_text(9000), {4, 16}, 2));
}

TEST_F(Corpora, TooLittleTextGivesTheWindowsThatItFills) {
  const std::string text = some_text(200);
  const Index tokens = std::ssize(tokenizer_.encode(text)) - 1;
  EXPECT_THAT(sampled("a.txt", text, {8, tokens / 3}), SizeIs(3));
  EXPECT_THAT(sampled("a.txt", text, {8, 1000}), testing::ElementsAre(SizeIs(tokens)));
}

TEST_F(Corpora, EveryWindowStartsWithOneBosAndNeverTwo) {
  tokenizer_ = tokenizer_named("llama3");
  const Samples windows = sampled("a.txt", replaced(some_text(2000), " ", "<|end|><|end|>"), {30, 7});
  ASSERT_THAT(windows, SizeIs(30));
  for (const Tokens& window : windows) {
    EXPECT_EQ(window.front(), tokenizer_.bos());
    EXPECT_EQ(std::ranges::adjacent_find(window, [&](Token a, Token b) { return a == b && a == tokenizer_.bos(); }),
              window.end());
  }
}

std::string whole_text(Corpus corpus) {
  std::string text;
  while (const auto piece = corpus.next_text()) text += *piece;
  return text;
}

TEST_F(Corpora, AFolderIsItsDataFilesInTheOrderOfTheirNames) {
  write("set/a.TXT", "one");
  write("set/B.txt", "two\r\n");
  write("set/c/d.json.gz", gzipped(R"([{"text": "three"}, {"Text": "four"}])"));
  for (const char* name : {"set/README.md", "set/dataset_info.json", "set/.git/e.txt"}) write(name, "not this");
  write("set/empty.txt", "");
  EXPECT_THAT(whole_text(Corpus(at("set"))), testing::MatchesRegex("one\n\ntwo\n+three\n\nfour"));
}

TEST_F(Corpora, ParquetIsReadOrTheWayToItIsNamed) {
  const fs::path file = fixtures() / "corpora/records.parquet";
#ifdef GPTQ_READS_PARQUET
  EXPECT_EQ(Corpus(file).next_chat(), Json::parse(R"([{"role": "user", "content": "naïve"}])"));
#else
  EXPECT_THAT(refusal_of([&] { Corpus{file}; }), HasSubstr("libparquet"));
#endif
}

TEST_F(Corpora, WikiTextAndPtbAreDownloadedOnce) {
  const ScopedVariable home("HF_HOME", at("hf"));
  LocalHub hub;
  const ScopedVariable mirror("GPTQ_PTB_URL", std::getenv("HF_ENDPOINT") + std::string("some/mirror/resolve/main"));
  hub.add_file("datasets/ggml-org/ci", "wikitext-2-raw-v1.zip", read_file(fixtures() / "corpora/wikitext.zip"));
  hub.add_file("some/mirror", "ptb.train.txt", "a tree bank\n");
  for (int time = 0; time < 2; ++time) {
    EXPECT_EQ(whole_text(open_data_set("wikitext2", Split::test, 0)), " = test = \n");
    EXPECT_EQ(whole_text(open_data_set("ptb", Split::train, 0)), "a tree bank\n");
    hub.set_faults({.wrong_bytes = true});
  }
}

TEST_F(Corpora, TokenRowsAreKeptAsTheyAreLessTheirPadding) {
  EXPECT_EQ(rows("{\"input_ids\": [5, 99]}\n\n{\"input_ids\": []}\n{\"Input_IDs\": [0, 0, 7, 8, 0], "
                 "\"attention_mask\": [0, 0, 1, 1, 0]}"),
            (Samples{{5, 99}, {7, 8}}));
}

TEST_F(Corpora, ABrokenRecordIsNamedByLine) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {R"({"input_ids": [100]})", "from 0 to 99"}, {R"({"input_ids": [-1]})", "not a token"},
      {R"({"input_ids": [1.5]})", "not a token"},  {R"({"input_ids": [1, 2, 3, 4, 5]})", "context is 4"},
      {R"({"text": "mixed"})", "no list"},         {R"({"input_ids": [1)", "not valid JSON"},
      {"[1, 2]", "one object on each line"},       {"\xFF\xFE", "UTF-8"}};
  for (const auto& [line, named] : cases) {
    const std::string contents = "{\"input_ids\": [1]}\n\n" + line;
    EXPECT_THAT(refusal_of([&] { rows(contents); }), testing::AllOf(HasSubstr("rows:3"), HasSubstr(named)));
  }
  EXPECT_THAT(refusal_of([&] { rows(" \n\n"); }), HasSubstr("empty"));
  EXPECT_THAT(refusal_of([&] { rows(R"({"prose": []})"); }), HasSubstr("none of"));
  EXPECT_THAT(refusal_of([&] { sampled("a.json", "[\n{\"text\": \"a\"},\n{\"text\": b}]"); }), HasSubstr("a.json:3"));
  EXPECT_THAT(refusal_of([&] { sampled("a.json", R"([{"text": "a"},)"); }), HasSubstr("cut short"));
  EXPECT_THAT(refusal_of([&] { sampled("cut.gz", gzipped(some_text(9000)).substr(0, 500)); }),
              HasSubstr("unexpected end of file"));
}

}  // namespace
}  // namespace gptq::test
