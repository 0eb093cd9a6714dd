#include "storage/corpus/corpus.h"

#include <array>
#include <map>
#include <set>

#include "kernels/core/error.h"

namespace gptq {
namespace {

/// The record's field under one of the keys, in any letter case. A null counts as missing, as in a table.
const Json* field_of(const Json& record, std::initializer_list<std::string> keys, const std::string& place) {
  if (!record.is_object()) return nullptr;
  for (const std::string& key : keys) {
    const Json* found = record.contains(key) ? &record[key] : nullptr;
    for (const auto& [name, value] : record.get_ref<const Json::object_t&>()) {
      if (record.contains(key) || lower_case(name) != key) continue;
      if (found != nullptr) throw InputError("{}: two keys could be '{}'", place, key);
      found = &value;
    }
    if (found != nullptr && !found->is_null()) return found;
  }
  return nullptr;
}

std::string string_of(const Json& record, std::initializer_list<std::string> keys, const std::string& place) {
  const Json* text = field_of(record, keys, place);
  if (text == nullptr || !text->is_string())
    throw InputError("{}: the record has no string '{}'", place, *keys.begin());
  return *text;
}

const Json* turns_of(const Json& record, const std::string& place) {
  return field_of(record, {"messages", "conversations", "conversation"}, place);
}

std::string optional_string_of(const Json& record, const char* key, const std::string& place) {
  return field_of(record, {key}, place) == nullptr ? "" : string_of(record, {key}, place);
}

/// Templates are not given tools or their calls, so a chat that has them would be calibrated on without them.
void refuse_tools(const Json& record, const std::string& place) {
  for (const char* key : {"tools", "functions", "tool_calls", "function_call"}) {
    const Json* found = field_of(record, {key}, place);
    if (found != nullptr && !found->empty() && *found != "" && *found != "[]")
      throw InputError("{}: chats with '{}' cannot be read. Give them as text, or as 'input_ids'.", place, key);
  }
}

Json from_turns(const Json& turns, const std::string& place) {
  static const std::map<std::string, std::string> sharegpt_roles{{"human", "user"}, {"gpt", "assistant"}};
  if (!turns.is_array()) throw InputError("{}: the conversation is not a list", place);
  Json messages = Json::array();
  for (const Json& turn : turns) {
    const std::string role = lower_case(string_of(turn, {"role", "from"}, place));
    refuse_tools(turn, place);
    if (std::ranges::contains(std::array{"function_call", "function", "observation"}, role))
      throw InputError("{}: chats with '{}' turns cannot be read. Give them as text, or as 'input_ids'.", place, role);
    Json& message = messages.emplace_back(turn);
    message["role"] = sharegpt_roles.contains(role) ? sharegpt_roles.at(role) : role;
    message["content"] = string_of(turn, {"content", "value"}, place);
  }
  return messages;
}

Json from_alpaca(const Json& record, const std::string& place) {
  std::string request = string_of(record, {"instruction"}, place);
  for (const char* key : {"context", "input"}) {
    if (const std::string more = optional_string_of(record, key, place); !more.empty()) request += "\n\n" + more;
  }
  return Json::array({{{"role", "user"}, {"content", request}},
                      {{"role", "assistant"}, {"content", string_of(record, {"output", "response"}, place)}}});
}

/// The data files of a folder, without the card, the licence and the notes that a data set comes with.
std::vector<fs::path> data_files(const fs::path& folder) {
  static const std::set<std::string> endings{".txt", ".raw", ".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv"};
  static const std::set<std::string> notes{"readme",        "license",      "dataset_info",
                                           "dataset_infos", "dataset_dict", "state"};
  std::vector<fs::path> files;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory() && endings.contains(ending_of(*entry)) &&
               !notes.contains(lower_case(entry->path().stem()))) {
      files.push_back(*entry);
    }
  }
  if (files.empty()) throw InputError("{} has no file that ends in {}", folder, fmt::join(endings, ", "));
  std::ranges::sort(files, std::greater(), [](const fs::path& file) { return std::pair{lower_case(file), file}; });
  return files;
}

}  // namespace

Corpus::Corpus(Lines lines) {
  const fs::path path = lines.path();
  records_ = open_records(std::move(lines), memory_);
  find_kind(path);
}

Corpus::Corpus(const fs::path& path, Index memory)
    : files_(fs::is_directory(path) ? data_files(path) : std::vector{path}), memory_(memory) {
  find_kind(path);
}

void Corpus::find_kind(const fs::path& path) {
  pending_ = next_record();
  if (!pending_) throw InputError("{} is empty", path);
  const auto has = [&](const char* key) { return field_of(*pending_, {key}, place_) != nullptr; };
  if (has("input_ids")) {
    kind_ = Kind::tokens;
  } else if (turns_of(*pending_, place_) != nullptr || (has("instruction") && (has("output") || has("response")))) {
    kind_ = Kind::chats;
  } else if (!pending_->is_string() && !has("text") && !has("sentence")) {
    throw InputError(
        "{}: the record has none of 'text', 'input_ids', 'messages', 'conversations', or 'instruction' with 'output'",
        place_);
  }
}

std::optional<Json> Corpus::next_record() {
  std::optional<Json> record = pending_   ? std::exchange(pending_, std::nullopt)
                               : records_ ? records_->next()
                                          : std::nullopt;
  for (; !record && !files_.empty(); files_.pop_back()) {
    records_ = ending_of(files_.back()) == ".parquet" ? open_parquet(files_.back())
                                                      : open_records(Lines(files_.back()), memory_);
    record = records_->next();
    in_new_file_ = true;
  }
  place_ = records_->place();
  return record;
}

std::optional<Tokens> Corpus::next_row(TokenLimits limits) {
  const auto record = next_record();
  if (!record) return std::nullopt;
  const Json* ids = field_of(*record, {"input_ids"}, place_);
  if (ids == nullptr || !ids->is_array()) throw InputError("{}: the record has no list of 'input_ids'", place_);
  const Json* mask = field_of(*record, {"attention_mask"}, place_);
  if (mask != nullptr && (!mask->is_array() || mask->size() != ids->size())) {
    throw InputError("{}: 'attention_mask' is not a list as long as 'input_ids'", place_);
  }

  Tokens row;
  for (std::size_t i = 0; i < ids->size(); ++i) {
    if (mask != nullptr && ((*mask)[i] == 0 || (*mask)[i] == false)) continue;  // padding must not reach a Hessian
    const Json& id = (*ids)[i];
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= static_cast<std::uint64_t>(limits.vocabulary)) {
      throw InputError("{}: {:.40} is not a token of this model, whose ids go from 0 to {}", place_, id.dump(),
                       limits.vocabulary - 1);
    }
    row.push_back(id);
  }
  if (std::ssize(row) > limits.context) {
    throw InputError("{}: the row has {} tokens, but the model's context is {}", place_, row.size(), limits.context);
  }
  return row;
}

std::optional<std::string> Corpus::next_text() {
  const auto piece = next_piece();
  return piece ? std::optional(piece->gap + piece->text) : std::nullopt;
}

std::optional<TextPiece> Corpus::next_piece() {
  const auto record = next_record();
  if (!record) return std::nullopt;
  const bool is_plain = record->is_string();
  std::string text = is_plain ? record->get<std::string>() : string_of(*record, {"text", "sentence"}, place_);
  if (text.empty()) return TextPiece{.is_record = true};
  const std::size_t gap = std::exchange(at_start_, false) ? 0 : !is_plain ? 2 : in_new_file_ ? 2 - last_newlines_ : 0;
  in_new_file_ = false;
  last_newlines_ = text == "\n" ? 2 : text.ends_with('\n') ? 1 : 0;
  return TextPiece{std::string(gap, '\n'), std::move(text), !is_plain};
}

std::optional<Json> Corpus::next_chat() {
  const auto record = next_record();
  if (!record) return std::nullopt;
  const Json* turns = turns_of(*record, place_);
  refuse_tools(*record, place_);
  Json messages = turns != nullptr ? from_turns(*turns, place_) : from_alpaca(*record, place_);
  const std::string system = optional_string_of(*record, "system", place_);
  if (system.empty() || messages.empty()) return messages;
  if (messages[0]["role"] != "system") {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", system}});
  } else if (messages[0]["content"] != system) {
    throw InputError("{}: the record's 'system' differs from its first turn, which is a system turn too", place_);
  }
  return messages;
}

}  // namespace gptq
