#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace gptq {

/// Keeps the order of keys, so a config that we rewrite still reads like the original.
using OrderedJson = nlohmann::ordered_json;
using Json = nlohmann::json;

/// Throws an InputError that names `source` if the text is not JSON or is nested more than 64 deep.
template <class Value = Json>
Value parse_json(std::string_view text, std::string_view source);

}  // namespace gptq
