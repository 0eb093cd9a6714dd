#include "model/description/json.h"

#include "kernels/core/error.h"

namespace gptq {
namespace {

/// Copying and printing a value recurse. The parser's own callback could count too, but makes it quadratic.
bool nested_too_deeply(std::string_view text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= kDeepest; ++i) {
    if (text[i] == '\\')
      ++i;
    else if (text[i] == '"')
      in_string = !in_string;
    else if (!in_string && (text[i] == '[' || text[i] == '{'))
      ++depth;
    else if (!in_string && (text[i] == ']' || text[i] == '}'))
      --depth;
  }
  return depth > kDeepest;
}

}  // namespace

template <class Value>
Value parse_json(std::string_view text, std::string_view source) {
  if (nested_too_deeply(text)) throw InputError("{}: the JSON is nested more than 64 deep", source);
  try {
    return Value::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw InputError("{}: not valid JSON: {:.200}", source, what.substr(what.find("] ") + 2));
  }
}

std::int32_t token_id(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > INT32_MAX)
    throw InputError("{:.40} is not a token's id", value.dump());
  return value;
}

template Json parse_json(std::string_view, std::string_view);
template OrderedJson parse_json(std::string_view, std::string_view);

}  // namespace gptq
