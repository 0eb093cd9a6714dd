#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/integers.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace gptq {

/// A regular expression over Unicode. One thread at a time may use it.
class Pattern {
 public:
  explicit Pattern(const std::string& expression);

  /// The expression that matches exactly this text.
  static std::string quote(std::string_view text);

  /// The byte ranges of all matches that are not empty. `text` must be valid UTF-8.
  [[nodiscard]] std::vector<Range> find_all(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::shared_ptr<pcre2_real_match_data_8> match_;
};

}  // namespace gptq
