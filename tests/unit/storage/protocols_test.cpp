// From a text to the windows that `eval` scores.

#include "storage/corpus/protocols.h"

#include "storage/corpus/token_stream.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::SizeIs;

TEST(TokenStream, GivesTheTokensOfTheWholeText) {
  // No cut within the run of one letter is safe.
  const std::string text = some_text(280'000) + std::string(270'001, 'e') + some_text(30'000);
  for (const auto& folder : fs::directory_iterator(fixtures() / "tokenizers")) {
    const Tokenizer tokenizer = tokenizer_named(folder.path().filename());
    std::size_t read = 0;
    TokenStream stream(
        [&]() -> std::optional<std::string> {
          if (read == text.size()) return std::nullopt;
          const std::size_t start = std::exchange(read, std::min(text.size() - 1, text.find('\n', read)) + 1);
          return text.substr(start, read - start);
        },
        tokenizer, true);
    Tokens tokens;
    stream.fill(tokens, 10);
    EXPECT_LT(read, 280'000) << folder;
    stream.fill(tokens, 2 * std::ssize(text));
    EXPECT_TRUE(tokens == tokenizer.encode(text)) << folder;
  }
}

class Protocols : public InFolder {
 protected:
  void cut(std::string_view name, const std::string& file, const std::string& contents, Index length = 16) {
    Protocol protocol = *std::ranges::find(kProtocols, name, &Protocol::name);
    protocol.length = length;
    protocol.stride = protocol.stride > 0 ? 5 : 0;
    Corpus corpus(write(file, contents));
    TestText text(corpus, file);
    known_ = text.known_as();
    windows_.clear();
    skipped_.clear();
    cut_windows(text, tokenizer_, protocol, [&](Tokens window, Index skipped) {
      windows_.push_back(std::move(window));
      skipped_.push_back(skipped);
    });
  }

  /// The tokens whose prediction counts, in order.
  [[nodiscard]] Tokens scored() const {
    Tokens tokens;
    for (std::size_t i = 0; i < windows_.size(); ++i)
      tokens.insert(tokens.end(), windows_[i].begin() + skipped_[i] + 1, windows_[i].end());
    return tokens;
  }

  Tokenizer tokenizer_ = tokenizer_named("smollm");
  const std::string text_ = some_text(300) + "the end";
  TestText::Known known_{};
  Samples windows_;
  std::vector<Index> skipped_;
};

TEST_F(Protocols, GptqJoinsEachDataSetAsThePaperDoes) {
  const auto expect_joined = [&](const std::string& file, const std::string& contents, const std::string& joined) {
    cut("gptq", file, contents, 2048);
    EXPECT_THAT(windows_, ElementsAre(tokenizer_.encode(joined))) << file;
  };
  expect_joined("any.raw", " \r\n = One = \n \n the time \n\n\n", "\n\n = One = \n\n\n\n\n the time \n");
  EXPECT_EQ(known_, TestText::Known::wikitext);
  expect_joined("ptb.test.txt", " the time \n one stage \n", "the time one stage");
  expect_joined("c4-validation.jsonl", "{\"text\": \"the\\ntime\"}\n{\"text\": \"one\"}\n", "the\ntime one");
  expect_joined("notes.jsonl", "{\"text\": \"the time\"}\n{\"text\": \"one\"}\n", "the time\n\none");
}

TEST_F(Protocols, GptqDropsAPartFilledWindowAndExllamaKeepsIt) {
  const Index count = std::ssize(tokenizer_.encode(text_));
  ASSERT_GT(count % 16, 1);
  cut("gptq", "a.txt", text_);
  EXPECT_THAT(windows_, testing::AllOf(SizeIs(count / 16), Each(SizeIs(16))));
  cut("exllama", "a.txt", text_);
  EXPECT_EQ(token_count(windows_), count);
  cut("exllama", "a.txt", some_text(9000));
  EXPECT_THAT(windows_, SizeIs(100));
}

TEST_F(Protocols, ExllamaMakesAWindowOfEachRecordButTheTiny) {
  cut("exllama", "a.jsonl", fmt::format("{0}\n{1}\n{0}\n", Json{{"text", text_}}.dump(), R"({"text": "the time"})"));
  ASSERT_THAT(windows_, testing::AllOf(SizeIs(2), Each(SizeIs(16))));
  EXPECT_EQ(windows_[0], windows_[1]);
}

TEST_F(Protocols, StridedScoresEveryTokenButTheFirstOnce) {
  cut("strided", "a.txt", text_);
  const Tokens all = tokenizer_.encode(text_);
  EXPECT_EQ(scored(), Tokens(all.begin() + 1, all.end()));
  EXPECT_EQ(skipped_[1], 10);
}

TEST_F(Protocols, LlamaCppScoresSecondHalvesAndOverwritesEachFirstTokenWithBos) {
  tokenizer_ = tokenizer_named("llama3");
  const Token bos = tokenizer_.bos().value();
  const Tokens all = tokenizer_.encode(text_);
  cut("llama.cpp", "a.txt", text_);
  Tokens second(all.begin() + 15, all.begin() + 31);
  second.front() = bos;
  EXPECT_EQ(windows_.at(1), second);
  EXPECT_EQ(scored().size(), 7 * windows_.size());
  cut("gptq", "a.txt", text_);
  EXPECT_EQ(windows_.at(0).front(), bos);
  EXPECT_EQ(windows_.at(1).front(), all[15]);
  cut("exllama", "a.txt", text_);
  EXPECT_EQ(windows_.at(0).front(), all[0]);
}

}  // namespace
}  // namespace gptq::test
