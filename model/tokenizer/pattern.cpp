#include "model/tokenizer/pattern.h"

#include <pcre2.h>

#include <array>
#include <cctype>

#include "kernels/core/error.h"

namespace gptq {
namespace {

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

std::string message_of(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

Pattern::Pattern(const std::string& expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(units_of(expression), expression.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) throw InputError("the pattern '{:.200}' is not valid: {}", expression, message_of(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where this fails, matching is only slower
  match_.reset(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
}

Pattern Pattern::described(const Json& description) {
  return Pattern(description.contains("Regex") ? description["Regex"].get<std::string>()
                                               : quote(description.at("String").get<std::string>()));
}

std::string Pattern::replace(std::string_view text, std::string_view by) const {
  std::string result;
  Index done = 0;
  for (const Range match : find_all(text)) {
    result.append(text.substr(done, match.begin - done)).append(by);
    done = match.end;
  }
  return result.append(text.substr(done));
}

std::string_view Pattern::strip(std::string_view text, bool left, bool right) const {
  const std::vector<Range> runs = left || right ? find_all(text) : std::vector<Range>{};
  if (runs.empty()) return text;
  if (right && runs.back().end == std::ssize(text)) text.remove_suffix(runs.back().size());
  if (left && runs.front().begin == 0) text.remove_prefix(std::min<Index>(runs.front().size(), std::ssize(text)));
  return text;
}

std::string Pattern::quote(std::string_view text) {
  std::string quoted;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) quoted += '\\';
    quoted += byte;
  }
  return quoted;
}

bool Pattern::occurs_in(std::string_view text) const {
  constexpr std::uint32_t kMostSteps = 100000;
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), kMostSteps);
  const int status = pcre2_match(code_.get(), units_of(text), text.size(), 0, 0, match_.get(), limits.get());
  if (status < 0 && status != PCRE2_ERROR_NOMATCH)
    throw InputError("a pattern backtracks too much on '{}': {}", text, message_of(status));
  return status >= 0;
}

std::vector<Range> Pattern::find_all(std::string_view text) const {
  std::vector<Range> matches;
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
  for (std::size_t from = 0; from < text.size(); from = bounds[1]) {
    // Checking the encoding at every match would take quadratic time.
    const int status = pcre2_match(code_.get(), units_of(text), text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                                   match_.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) throw InputError("the tokenizer's pattern fails on this text: {}", message_of(status));
    matches.push_back({static_cast<Index>(bounds[0]), static_cast<Index>(bounds[1])});
  }
  return matches;
}

}  // namespace gptq
