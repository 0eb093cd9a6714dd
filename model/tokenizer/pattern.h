#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/integers.h"
#include "model/description/json.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace gptq {

/// A regular expression over Unicode. One thread at a time may use it.
class Pattern {
 public:
  explicit Pattern(const std::string& expression);

  /// As tokenizer.json gives one: {"Regex": ...} or {"String": ...}.
  static Pattern described(const Json& description);
  /// The expression that matches exactly this text.
  static std::string quote(std::string_view text);

  /// The byte ranges of all matches that are not empty. `text` must be valid UTF-8.
  [[nodiscard]] std::vector<Range> find_all(std::string_view text) const;

  /// Whether it matches anywhere, even nothing. Throws an InputError if finding out takes too long.
  [[nodiscard]] bool occurs_in(std::string_view text) const;

  [[nodiscard]] std::string replace(std::string_view text, std::string_view by) const;
  /// The text without a match at its start, at its end, or at both.
  [[nodiscard]] std::string_view strip(std::string_view text, bool left, bool right) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::shared_ptr<pcre2_real_match_data_8> match_;
};

}  // namespace gptq
