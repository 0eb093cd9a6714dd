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

/// Throws an InputError unless the value is a whole number from 0 to 2^31 - 1. A plain conversion would wrap others.
std::int32_t token_id(const Json& value);

}  // namespace gptq
