#include "model/description/config.h"

#include "kernels/core/error.h"

namespace gptq {

Config::Config(OrderedJson values, std::string source) : values_(std::move(values)), source_(std::move(source)) {
  if (!values_.is_object()) throw InputError("{} is not a JSON object", source_);
}

template <class T, class IsValid>
T Config::get(const std::string& key, const std::optional<T>& otherwise, std::string_view wanted,
              IsValid is_valid) const {
  if (!has(key)) {
    if (!otherwise) throw InputError("{}: '{}' is missing", source_, key);
    return *otherwise;
  }
  if (!is_valid(values_[key])) refuse(key, fmt::format("but must be {}", wanted));
  return values_[key].get<T>();
}

Index Config::size(const std::string& key, std::optional<Index> otherwise) const {
  return get(key, otherwise, "a whole number from 1 to 16777216",
             [](const OrderedJson& value) { return value.is_number_integer() && value >= 1 && value <= 1 << 24; });
}

Index Config::count(const std::string& key, Index otherwise) const {
  return has(key) && values_[key] == 0 ? 0 : size(key, otherwise);
}

double Config::positive(const std::string& key, std::optional<double> otherwise) const {
  return get(key, otherwise, "a positive number",
             [](const OrderedJson& value) { return value.is_number() && value > 0; });
}

bool Config::flag(const std::string& key, bool otherwise) const {
  return get(key, std::optional(otherwise), "true or false",
             [](const OrderedJson& value) { return value.is_boolean(); });
}

std::string Config::text(const std::string& key, const std::optional<std::string>& otherwise) const {
  return get(key, otherwise, "a string", [](const OrderedJson& value) { return value.is_string(); });
}

Config Config::object(const std::string& key) const {
  return {has(key) ? values_[key] : OrderedJson::object(), fmt::format("{}: '{}'", source_, key)};
}

void Config::refuse_unless(const std::string& key, const OrderedJson& neutral) const {
  if (has(key) && values_[key] != neutral) refuse(key, "which changes the arithmetic and is not implemented");
}

void Config::refuse(const std::string& key, std::string_view reason) const {
  throw InputError("{}: '{}' is {:.100}, {}", source_, key, values_.value(key, OrderedJson()).dump(), reason);
}

Config parse_config(std::string_view text, const std::string& source) {
  constexpr std::string_view kInfinity = "Infinity";
  std::string strict;
  for (bool in_string = false; !text.empty();) {
    const bool is_bare = !in_string && text.starts_with(kInfinity);
    const std::string_view piece = text.substr(0, is_bare ? kInfinity.size() : text.front() == '\\' ? 2 : 1);
    if (piece == "\"") in_string = !in_string;
    strict += is_bare ? R"({"__float__": "Infinity"})" : piece;
    text.remove_prefix(piece.size());
  }
  return {parse_json<OrderedJson>(strict, source), source};
}

}  // namespace gptq
