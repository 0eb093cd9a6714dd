#include "storage/corpus/tokenizer_files.h"

#include <sentencepiece_processor.h>

#include "kernels/core/error.h"
#include "storage/corpus/lines.h"

namespace gptq {
namespace {

constexpr const char* kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

using FindToken = std::function<std::optional<Token>(const std::string&)>;

std::string name_in(const ModelFiles& files, const std::string& file) {
  return fs::path(files.name()) / file;
}

Json read_object(ModelFiles& files, const std::string& file) {
  if (!files.has(file)) return Json::object();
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
  Json tokens = Json::object();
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
  const Json bytes{
      {"type", "ByteLevel"}, {"add_prefix_space", settings.value("add_prefix_space", false)}, {"use_regex", !is_qwen}};
  const Json words{{"type", "Split"}, {"pattern", {{"Regex", kQwenWords}}}};
  description["pre_tokenizer"] = is_qwen ? Json{{"type", "Sequence"}, {"pretokenizers", {words, bytes}}} : bytes;
  if (is_qwen) description["normalizer"] = {{"type", "NFC"}};
  return {description, name_in(files, "merges.txt")};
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
    for (const char* file : {"tokenizer.model", "spiece.model"}) {
      if (files.has(file)) return from_sentencepiece(files, file);
    }
  } catch (const Json::exception& error) {
    throw InputError("{}: {:.200}", name_in(files, "tokenizer_config.json"), error.what());
  }
  throw InputError(
      "{} has no tokenizer.json, vocab.json with merges.txt, or SentencePiece model. JSON Lines of input_ids need no "
      "tokenizer.",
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
    for (const Json& id : read_object(files, file).value("eos_token_id", Json())) tokens.push_back(token_id(id));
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
