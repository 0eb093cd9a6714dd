#include "storage/corpus/tokenizer_files.h"

#include <sentencepiece_processor.h>

#include <ranges>

#include "kernels/core/error.h"
#include "model/description/config.h"
#include "storage/corpus/lines.h"
#include "storage/corpus/ranked_tokens.h"

namespace gptq {
namespace {

constexpr const char* kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr const char* kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Han characters stand apart, and other words are cut where their case changes.
std::string kimi_words() {
  return fmt::format(
      R"(\p{{sc:Han}}+|{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      R"([^\r\n\p{L}\p{N}]?)", R"([^\p{sc:Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])",
      R"([^\p{sc:Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?");
}

/// The pre-tokenizer of a byte-level vocabulary with a rule of its own for words.
Json bytes_of_words(const std::string& pattern, bool adds_space = false) {
  const Json words{{"type", "Split"}, {"pattern", {{"Regex", pattern}}}};
  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", adds_space}, {"use_regex", false}};
  return {{"type", "Sequence"}, {"pretokenizers", {words, bytes}}};
}

using FindToken = std::function<std::optional<Token>(const std::string&)>;

std::string name_in(const ModelFiles& files, const std::string& file) {
  return fs::path(files.name()) / file;
}

Json read_object(ModelFiles& files, const std::string& file) {
  if (!files.has(file)) return Json::object();
  if (file == "config.json") return parse_config(read_file(files.path(file)), name_in(files, file)).values();
  Json object = parse_json(read_file(files.path(file)), name_in(files, file));
  if (!object.is_object()) throw InputError("{} is not a JSON object", name_in(files, file));
  return object;
}

/// In the form of a tokenizer.json, whichever files it came from.
struct Description {
  Json json;
  std::string source;
  Tokenizer::WordModel model;
};

/// Such as {"bos_token": "<s>"}.
Json special_tokens(ModelFiles& files) {
  Json tokens = files.has("tekken.json") && !files.has("tokenizer.json")
                    ? Json{{"bos_token", "<s>"}, {"eos_token", "</s>"}}
                    : Json::object();
  for (const char* file : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const Json settings = read_object(files, file);
    for (const auto& [name, value] : settings.items()) {
      const Json text = value.is_object() ? value.value("content", Json()) : value;
      if (name.ends_with("_token") && text.is_string()) tokens[name] = text;
    }
  }
  return tokens;
}

/// What tokenizer_config.json says of added tokens and of the ends of a text, as tokenizer.json would.
Json describe_specials(ModelFiles& files, const FindToken& find, bool usually_bos, bool usually_eos) {
  const Json settings = read_object(files, "tokenizer_config.json");
  const Json specials = special_tokens(files);
  std::map<std::string, Json> added;
  for (const std::string text : specials) {
    if (const auto id = find(text)) added[text] = {{"content", text}, {"id", static_cast<std::uint32_t>(*id)}};
  }
  const Json by_text = read_object(files, "added_tokens.json");
  for (const auto& [text, id] : by_text.items()) added[text] = {{"content", text}, {"id", id}};
  const Json by_id = settings.value("added_tokens_decoder", Json::object());
  for (const auto& [id, entry] : by_id.items()) (added[entry.at("content")] = entry)["id"] = Json::parse(id);

  Json description{{"post_processor", {{"type", "TemplateProcessing"}, {"single", Json::array()}}}};
  for (const std::string text : specials) {
    if (added.contains(text)) added[text]["special"] = true;
  }
  for (const auto& [text, entry] : added) description["added_tokens"].push_back(entry);
  Json& processor = description["post_processor"];
  const auto add = [&](const std::string& name, bool usually) {
    if (!settings.value("add_" + name, usually) || !specials.contains(name)) return;
    processor["single"].push_back({{"SpecialToken", {{"id", name}}}});
    processor["special_tokens"][name]["ids"].push_back(added[specials[name]].at("id"));
  };
  add("bos_token", usually_bos);
  processor["single"].push_back({{"Sequence", "A"}});
  add("eos_token", usually_eos);
  return description;
}

Description from_merges(ModelFiles& files) {
  const Json settings = read_object(files, "tokenizer_config.json");
  const std::string kind = settings.value("tokenizer_class", "GPT2Tokenizer");
  if (!kind.starts_with("GPT2") && !kind.starts_with("Qwen2"))
    throw InputError("{}: without a tokenizer.json, only GPT2Tokenizer and Qwen2Tokenizer are known, not {}",
                     files.name(), kind);
  const Json vocabulary = read_object(files, "vocab.json");
  Json description = describe_specials(
      files,
      [&](const std::string& text) {
        return vocabulary.contains(text) ? std::optional(token_id(vocabulary[text])) : std::nullopt;
      },
      false, false);
  description["model"] = {{"vocab", vocabulary}, {"merges", Json::array()}};
  Lines merges(files.path("merges.txt"));
  for (std::string_view line = merges.next(); !line.empty(); line = merges.next()) {
    if (line != "\n" && !line.starts_with("#version"))
      description["model"]["merges"].push_back(line.substr(0, line.find('\n')));
  }
  const bool is_qwen = kind.starts_with("Qwen2");
  const bool adds_space = settings.value("add_prefix_space", false);
  description["pre_tokenizer"] =
      is_qwen ? bytes_of_words(kQwenWords, adds_space)
              : Json{{"type", "ByteLevel"}, {"add_prefix_space", adds_space}, {"use_regex", true}};
  if (is_qwen) description["normalizer"] = {{"type", "NFC"}};
  return {description, name_in(files, "merges.txt")};
}

Description from_tekken(ModelFiles& files) {
  const Json tekken = read_object(files, "tekken.json");
  const std::vector<std::string> specials = specials_of_tekken(tekken);
  const auto find = [&](const std::string& text) {
    const auto found = std::ranges::find(specials, text);
    return found == specials.end() ? std::nullopt : std::optional(static_cast<Token>(found - specials.begin()));
  };
  Json description = describe_specials(files, find, true, false);
  for (const auto [id, text] : std::views::enumerate(specials))
    description["added_tokens"].push_back(
        {{"content", text}, {"id", static_cast<std::uint32_t>(id)}, {"special", true}});
  description["model"] = bpe_of_tekken(tekken);
  description["pre_tokenizer"] = bytes_of_words(tekken.at("config").at("pattern"));
  return {description, name_in(files, "tekken.json")};
}

/// The file has no rule for words. That is in the tokenizer's class.
Description from_tiktoken(ModelFiles& files, const std::string& file) {
  const std::string kind = read_object(files, "tokenizer_config.json").value("tokenizer_class", "TokenizersBackend");
  const bool is_kimi = kind == "TikTokenTokenizer";
  if (!is_kimi && kind != "TokenizersBackend" && kind != "PreTrainedTokenizerFast")
    throw InputError("{}: how {} cuts words for {} is not known. Add a tokenizer.json.", files.name(), kind, file);
  Json description = describe_specials(files, [](const std::string& /*text*/) { return std::nullopt; }, false, false);
  description["model"] = bpe_of_tiktoken(files.path(file));
  description["pre_tokenizer"] = bytes_of_words(is_kimi ? kimi_words() : kLlama3Words);
  return {description, name_in(files, file)};
}

Description from_sentencepiece(ModelFiles& files, const std::string& file) {
  const auto model = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!model->LoadFromSerializedProto(read_file(files.path(file))).ok())
    throw InputError("{} is not a SentencePiece model", name_in(files, file));
  const auto find = [&](const std::string& text) {
    const Token id = model->PieceToId(text);
    return model->IdToPiece(id) == text ? std::optional(id) : std::nullopt;
  };
  const bool is_t5 = file == "spiece.model";
  Json description = describe_specials(files, find, !is_t5, is_t5);
  for (Token id = 0; id < model->GetPieceSize(); ++id) {
    if (!model->IsControl(id) && !model->IsUnknown(id))
      description["model"]["vocab"][model->IdToPiece(id)] = static_cast<std::uint32_t>(id);
  }
  return {description, name_in(files, file), [model](std::string_view text, Tokens& tokens) {
            tokens.append_range(model->EncodeAsIds({text.data(), text.size()}));
          }};
}

Description read_description(ModelFiles& files) {
  if (files.has("tokenizer.json")) return {read_object(files, "tokenizer.json"), name_in(files, "tokenizer.json")};
  try {
    if (files.has("vocab.json") && files.has("merges.txt")) return from_merges(files);
    if (files.has("tekken.json")) return from_tekken(files);
    if (files.has("tiktoken.model")) return from_tiktoken(files, "tiktoken.model");
    for (const char* file : {"tokenizer.model", "spiece.model"}) {
      if (files.has(file))
        return is_tiktoken(files.path(file)) ? from_tiktoken(files, file) : from_sentencepiece(files, file);
    }
  } catch (const Json::exception& error) {
    throw InputError("{}: {:.200}", name_in(files, files.has("tekken.json") ? "tekken.json" : "tokenizer_config.json"),
                     error.what());
  }
  throw InputError(
      "{} has no tokenizer.json, vocab.json with merges.txt, tekken.json, or tiktoken or SentencePiece model. JSON "
      "Lines of input_ids need no tokenizer.",
      files.name());
}

}  // namespace

Tokenizer read_tokenizer(ModelFiles& files) {
  const Description description = read_description(files);
  return Tokenizer::build(description.json, description.source, description.model);
}

Vocabulary read_vocabulary(ModelFiles& files) {
  const Description description = read_description(files);
  try {
    return Vocabulary(description.json);
  } catch (const Json::exception& error) {
    throw InputError("{}: {:.200}", description.source, error.what());
  }
}

Tokens read_ending_tokens(ModelFiles& files) {
  Tokens tokens;
  for (const char* file : {"generation_config.json", "config.json"}) {
    // A number, or a list of them.
    const Json settings = read_object(files, file);
    const Json of_text = settings.value("/text_config/eos_token_id"_json_pointer, Json());
    for (const Json& id : settings.value("eos_token_id", of_text)) tokens.push_back(token_id(id));
    if (!tokens.empty()) break;
  }
  return tokens;
}

std::string chat_template_text(ModelFiles& files) {
  if (files.has("chat_template.jinja")) return read_file(files.path("chat_template.jinja"));
  const Json found = read_object(files, "tokenizer_config.json").value("chat_template", Json());
  for (const Json& named : found.is_array() ? found : Json::array()) {
    if (named.contains("name") && named["name"] == "default" && named.contains("template") &&
        named["template"].is_string())
      return named["template"];
  }
  return found.is_string() ? found.get<std::string>() : "";
}

ChatTemplate read_chat_template(ModelFiles& files) {
  const std::string text = chat_template_text(files);
  if (text.empty())
    throw InputError("the data holds conversations, but {} has no chat template. Give records with 'text' instead.",
                     files.name());
  return {text, special_tokens(files), files.name()};
}

}  // namespace gptq
