#include "storage/corpus/records.h"

#include "kernels/core/error.h"

namespace gptq {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";
constexpr Index kLargestRecord = 256 * kMiB;
/// The most memory that one byte of a record takes on its way through the parser, a chat template and the tokenizer.
constexpr Index kMemoryForEachByte = 32;

std::string_view trimmed(std::string_view line) {
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(kSpaces)));
  return line.substr(0, line.find_last_not_of(kSpaces) + 1);
}

class TextFile final : public Records {
 public:
  TextFile(Lines lines, Index memory) : lines_(std::move(lines)), memory_(memory) {
    for (rest_ = lines_.next(); !rest_.empty() && trimmed(rest_).empty(); rest_ = lines_.next()) blank_start_ += rest_;
    // Tokens often come through a pipe or under any name, so the first line decides too.
    const std::string ending = ending_of(lines_.path());
    if (ending == ".csv" || ending == ".tsv")
      throw InputError("{} is a table, which cannot be read. Save it as JSON Lines with a 'text' key.", lines_.path());
    const std::string_view start = trimmed(rest_);
    const auto opens_object = [](std::string_view text) {
      return text == "{" || (text.starts_with('{') && trimmed(text.substr(1)).starts_with('"'));
    };
    const bool opens_list = start == "[" || (start.starts_with('[') && opens_object(trimmed(start.substr(1))));
    const bool named_json = ending == ".jsonl" || ending == ".json" || ending == ".ndjson";
    if (named_json || opens_object(start)) kind_ = Kind::lines;
    if (opens_list || start == "{" || (ending == ".json" && start.starts_with('['))) kind_ = Kind::document;
    in_list_ = kind_ == Kind::document && start.starts_with('[');
    if (in_list_) rest_.remove_prefix(rest_.find('[') + 1);
  }

  std::optional<Json> next() override {
    if (kind_ == Kind::document) return next_in_document();
    while (has_more() && kind_ == Kind::lines && trimmed(rest_).empty()) rest_ = {};
    if (rest_.empty()) return std::nullopt;
    place_ = lines_.place();
    if (kind_ == Kind::plain) return std::exchange(blank_start_, {}) + std::string(std::exchange(rest_, {}));
    if (!trimmed(rest_).starts_with('{'))
      throw InputError("{}: expected JSON Lines, with one object on each line", place_);
    std::string line(std::exchange(rest_, {}));
    while (!line.ends_with('\n') && has_more()) check_size(line += std::exchange(rest_, {}));
    return parse_json(line, place_);
  }

  [[nodiscard]] std::string place() const override { return place_; }

 private:
  enum class Kind : std::uint8_t { plain, lines, document };

  bool has_more() {
    if (rest_.empty()) rest_ = lines_.next();
    return !rest_.empty();
  }

  void check_size(const std::string& record) const {
    if (std::ssize(record) > kLargestRecord)
      throw InputError("{}: the record is larger than the limit of {} MiB", place_, kLargestRecord / kMiB);
    if (std::ssize(record) * kMemoryForEachByte > memory_) {
      throw InputError(
          "{}: the record is too large for {} MiB of host memory, of which it may be a {}nd. Split it, raise "
          "--host-memory, or give plain text, whose lines may have any length.",
          place_, memory_ / kMiB, kMemoryForEachByte);
    }
  }

  std::optional<Json> next_in_document() {
    for (; has_more() && rest_.front() != '{'; rest_.remove_prefix(1)) {
      if (in_list_ && rest_.front() == ']') {
        in_list_ = false;
      } else if (!kSpaces.contains(rest_.front()) && !(in_list_ && rest_.front() == ',')) {
        throw InputError("{}: expected a JSON list of objects", lines_.place());
      }
    }
    if (rest_.empty() && in_list_) throw InputError("{}: the list is cut short", lines_.place());
    if (rest_.empty()) return std::nullopt;
    place_ = lines_.place();
    return parse_json(take_object(), place_);
  }

  /// Takes the text of one object, up to the brace that closes it.
  std::string take_object() {
    std::string text;
    bool in_string = false;
    bool escaped = false;
    for (Index depth = 0; (text.empty() || depth > 0) && has_more(); rest_.remove_prefix(1)) {
      const char letter = rest_.front();
      check_size(text += letter);
      if (!in_string) depth += letter == '{' ? 1 : letter == '}' ? -1 : 0;
      if (letter == '"' && !escaped) in_string = !in_string;
      escaped = letter == '\\' && !escaped;
    }
    return text;
  }

  Lines lines_;
  Index memory_;
  Kind kind_ = Kind::plain;
  std::string blank_start_;
  std::string_view rest_;  // of the line at hand
  bool in_list_ = false;
  std::string place_;
};

}  // namespace

std::string ending_of(const fs::path& path) {
  const fs::path name = lower_case(path.filename());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

std::unique_ptr<Records> open_records(Lines lines, Index memory) {
  return std::make_unique<TextFile>(std::move(lines), memory);
}

}  // namespace gptq
