#include "storage/corpus/corpus.h"

#include "kernels/error.h"
#include "model/json.h"

namespace gptq {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

bool is_blank(std::string_view line) {
  return line.find_first_not_of(kSpaces) == std::string_view::npos;
}

bool has_json_name(const fs::path& path) {
  const fs::path name = lower_case(path.filename());
  const fs::path ending = (name.extension() == ".gz" ? name.stem() : name).extension();
  return ending == ".jsonl" || ending == ".json" || ending == ".ndjson";
}

Json parse_record(std::string_view line, const std::string& place) {
  const char first = line[line.find_first_not_of(kSpaces)];
  if (first != '{') throw InputError("{}: expected JSON Lines, with one object on each line", place);
  return parse_json(line, place);
}

/// Whatever the letter case of its key.
const Json* field_of(const Json& record, const std::string& key, const std::string& place) {
  if (record.contains(key)) return &record[key];
  const Json* found = nullptr;
  for (const auto& [name, value] : record.get_ref<const Json::object_t&>()) {
    if (lower_case(name) != key) continue;
    if (found != nullptr) throw InputError("{}: two keys could be '{}'", place, key);
    found = &value;
  }
  return found;
}

}  // namespace

Corpus::Corpus(Lines lines) : lines_(std::move(lines)) {
  for (pending_ = lines_.next(); !pending_.empty() && is_blank(pending_); pending_ = lines_.next())
    blank_start_ += pending_;
  if (pending_.empty()) throw InputError("{} is empty", lines_.path());

  // Tokens often come through a pipe or under any name, so the first line decides too.
  const bool starts_as_record = pending_.substr(pending_.find_first_not_of(kSpaces)).starts_with("{\"");
  if (!starts_as_record && !has_json_name(lines_.path())) return;
  const Json record = parse_record(pending_, lines_.place());
  if (field_of(record, "input_ids", lines_.place()) != nullptr) {
    kind_ = Kind::token_records;
  } else if (field_of(record, "text", lines_.place()) != nullptr) {
    kind_ = Kind::text_records;
  } else {
    throw InputError("{}: the record has neither 'text' nor 'input_ids'", lines_.place());
  }
}

std::string_view Corpus::next_filled_line() {
  std::string_view line = pending_.empty() ? lines_.next() : std::exchange(pending_, {});
  while (!line.empty() && is_blank(line)) line = lines_.next();
  return line;
}

std::optional<Tokens> Corpus::next_row(TokenLimits limits) {
  const std::string_view line = next_filled_line();
  if (line.empty()) return std::nullopt;
  const std::string place = lines_.place();
  const Json record = parse_record(line, place);
  const Json* ids = field_of(record, "input_ids", place);
  if (ids == nullptr || !ids->is_array()) throw InputError("{}: the record has no list of 'input_ids'", place);
  const Json* mask = field_of(record, "attention_mask", place);
  if (mask != nullptr && (!mask->is_array() || mask->size() != ids->size())) {
    throw InputError("{}: 'attention_mask' is not a list as long as 'input_ids'", place);
  }

  Tokens row;
  for (std::size_t i = 0; i < ids->size(); ++i) {
    if (mask != nullptr && ((*mask)[i] == 0 || (*mask)[i] == false)) continue;  // padding must not reach a Hessian
    const Json& id = (*ids)[i];
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= static_cast<std::uint64_t>(limits.vocabulary)) {
      throw InputError("{}: {:.40} is not a token of this model, whose ids go from 0 to {}", place, id.dump(),
                       limits.vocabulary - 1);
    }
    row.push_back(id);
  }
  if (std::ssize(row) > limits.context) {
    throw InputError("{}: the row has {} tokens, but the model's context is {}", place, row.size(), limits.context);
  }
  return row;
}

std::optional<std::string> Corpus::next_text() {
  if (kind_ == Kind::plain) {
    std::string text =
        std::exchange(at_start_, false) ? blank_start_ + std::string(pending_) : std::string(lines_.next());
    return text.empty() ? std::nullopt : std::optional(std::move(text));
  }
  const std::string_view line = next_filled_line();
  if (line.empty()) return std::nullopt;
  const Json record = parse_record(line, lines_.place());
  const Json* text = field_of(record, "text", lines_.place());
  if (text == nullptr || !text->is_string()) throw InputError("{}: the record has no string 'text'", lines_.place());
  const auto& contents = text->get_ref<const std::string&>();
  if (contents.empty()) return contents;
  return (std::exchange(at_start_, false) ? "" : "\n\n") + contents;
}

}  // namespace gptq
