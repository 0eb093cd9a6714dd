#include "model/tokenizer/tokenizer.h"

#include "kernels/core/error.h"
#include "model/tokenizer/bpe.h"
#include "model/tokenizer/unigram.h"

namespace gptq {
namespace {

template <class Model>
Tokenizer::WordModel word_model(const Json& description) {
  return [model = std::make_shared<const Model>(description)](std::string_view word, Tokens& tokens) {
    model->encode(word, tokens);
  };
}

Tokenizer::WordModel read_model(const Json& description) {
  const std::string type = description.value("type", description.contains("merges") ? "BPE" : "Unigram");
  if (type != "BPE" && type != "Unigram")
    throw InputError("the tokenizer model '{}' is not implemented, only BPE and Unigram", type);
  return type == "BPE" ? word_model<Bpe>(description) : word_model<Unigram>(description);
}

}  // namespace

Tokenizer Tokenizer::parse(std::string_view json, std::string_view source) {
  return build(parse_json(json, source), source);
}

Tokenizer Tokenizer::build(const Json& description, std::string_view source, const WordModel& model) {
  try {
    return {description, model ? model : read_model(description.at("model"))};
  } catch (const Json::exception& error) {
    throw InputError("{}: not a tokenizer's description: {:.200}", source, error.what());
  } catch (const InputError& error) {
    throw InputError("{}: {}. JSON Lines of input_ids need no tokenizer.", source, error.what());
  }
}

Tokenizer::Tokenizer(const Json& description, WordModel model)
    : normalizer_(description.value("normalizer", Json())),
      pre_tokenizer_(description.value("pre_tokenizer", Json())),
      model_(std::move(model)),
      before_normalizing_(description.value("added_tokens", Json::array()), nullptr),
      after_normalizing_(description.value("added_tokens", Json::array()), &normalizer_) {
  read_post_processor(description.value("post_processor", Json()));
}

void Tokenizer::read_post_processor(const Json& description) {
  if (description.is_null()) return;
  const std::string type = description.at("type");
  if (type == "Sequence") {
    for (const Json& inner : description.at("processors")) read_post_processor(inner);
  } else if (type == "TemplateProcessing") {
    const auto special = [&](const Json& part) -> std::optional<Token> {
      if (!part.contains("SpecialToken")) return std::nullopt;
      return token_id(
          description.at("special_tokens").at(part["SpecialToken"].at("id").get<std::string>()).at("ids").at(0));
    };
    const Json& parts = description.at("single");
    bos_ = special(parts.at(0));
    eos_ = special(parts.back());
  } else if (type != "ByteLevel") {  // which only moves offsets
    throw InputError("the post-processor '{}' is not implemented", type);
  }
}

Tokens Tokenizer::encode(std::string_view text, bool finds_specials) const {
  Tokens tokens;
  // Most words come again and again. Each is kept as the place of its tokens.
  constexpr std::size_t kLongestKept = 32;
  constexpr std::size_t kMostKept = 1 << 16;
  std::unordered_map<std::string, Range> seen;
  const PreTokenizer::OnWord encode_word = [&](std::string_view word) {
    const Index first = std::ssize(tokens);
    if (word.size() > kLongestKept) return model_(word, tokens);
    const std::string key(word);
    if (const auto found = seen.find(key); found != seen.end()) {
      for (Index i = found->second.begin; i < found->second.end; ++i) tokens.push_back(Token{tokens[i]});
      return;
    }
    model_(word, tokens);
    if (seen.size() < kMostKept) seen.emplace(key, Range{first, std::ssize(tokens)});
  };
  before_normalizing_.split(text, finds_specials, tokens, [&](std::string_view raw) {
    after_normalizing_.split(normalizer_.apply(raw), finds_specials, tokens,
                             [&](std::string_view plain) { pre_tokenizer_.split(plain, tokens.empty(), encode_word); });
  });
  return tokens;
}

}  // namespace gptq
