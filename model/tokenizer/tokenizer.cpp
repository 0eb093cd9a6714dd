#include "model/tokenizer/tokenizer.h"

#include "kernels/error.h"
#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

const Json& bpe_model(const Json& description) {
  const Json& model = description.at("model");
  const std::string type = model.value("type", "BPE");
  if (type != "BPE") throw InputError("the tokenizer model '{}' is not implemented, only byte-level BPE", type);
  return model;
}

}  // namespace

Tokenizer Tokenizer::parse(std::string_view json, std::string_view source) {
  const Json description = parse_json(json, source);
  try {
    return Tokenizer(description);
  } catch (const Json::exception& error) {
    throw InputError("{}: not a tokenizer's description: {:.200}", source, error.what());
  } catch (const InputError& error) {
    throw InputError("{}: {}. JSON Lines of input_ids need no tokenizer.", source, error.what());
  }
}

Tokenizer::Tokenizer(const Json& description)
    : pre_tokenizer_(description.value("pre_tokenizer", Json())),
      bpe_(bpe_model(description)),
      before_normalizing_(description.value("added_tokens", Json::array()), false),
      after_normalizing_(description.value("added_tokens", Json::array()), true) {
  if (!pre_tokenizer_.is_byte_level()) throw InputError("only byte-level BPE is implemented");
  read_normalizer(description.value("normalizer", Json()));
  read_post_processor(description.value("post_processor", Json()));
}

void Tokenizer::read_normalizer(const Json& description) {
  if (description.is_null()) return;
  const std::string type = description.at("type");
  if (type == "Sequence") {
    for (const Json& inner : description.at("normalizers")) read_normalizer(inner);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    normal_forms_.push_back({type.back() == 'C', type[2] == 'K'});
  } else {
    throw InputError("the normalizer '{}' is not implemented", type);
  }
}

void Tokenizer::read_post_processor(const Json& description) {
  if (description.is_null()) return;
  const std::string type = description.at("type");
  if (type == "Sequence") {
    for (const Json& inner : description.at("processors")) read_post_processor(inner);
  } else if (type == "TemplateProcessing") {
    const Json& first = description.at("single").at(0);
    if (!first.contains("SpecialToken")) return;
    const std::string name = first["SpecialToken"].at("id");
    bos_ = token_id(description.at("special_tokens").at(name).at("ids").at(0));
  } else if (type != "ByteLevel") {  // which only moves offsets
    throw InputError("the post-processor '{}' is not implemented", type);
  }
}

Tokens Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  const PreTokenizer::OnWord encode_word = [&](std::string_view word) { bpe_.encode(word, tokens); };
  before_normalizing_.split(text, tokens, [&](std::string_view raw) {
    std::string normalized(raw);
    for (const NormalForm form : normal_forms_) normalized = normal_form(normalized, form.composed, form.compatibility);
    after_normalizing_.split(normalized, tokens,
                             [&](std::string_view plain) { pre_tokenizer_.split(plain, encode_word); });
  });
  return tokens;
}

}  // namespace gptq
