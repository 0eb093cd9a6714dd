#include "model/chat/values.h"

#include <map>
#include <numeric>

#include "kernels/core/error.h"
#include "model/tokenizer/pattern.h"
#include "model/tokenizer/unicode.h"

namespace gptq::jinja {
namespace {

constexpr Index kNoBound = std::numeric_limits<Index>::max() / 2;
thread_local Index bytes_left = kNoBound;

void require_room(Index bytes) {
  if (bytes > bytes_left) throw InputError("its values take far more memory than the conversation does");
}

const std::string& string_in(const Value& value) {
  return defined(value).get_ref<const std::string&>();
}

Index integer_in(const Value& value) {
  constexpr Index kWidest = Index{1} << 31;  // so that no product overflows
  if (!defined(value).is_number_integer() || *value > kWidest || *value < -kWidest)
    throw InputError("{:.40} is not a small whole number", value->dump());
  return *value;
}

/// A string as the list of its characters.
Value as_list(const Value& value) {
  if (!defined(value).is_string()) return value;
  require_room(std::ssize(string_in(value)) * bytes_of(""));
  Json characters = Json::array();
  for (std::string_view rest = string_in(value); !rest.empty();) characters.push_back(pop_character(rest));
  return value_of(characters);
}

std::string stripped(const std::string& text, const std::string& name, std::span<const Value> arguments) {
  const Pattern run(arguments.empty() ? R"([\s\x1C-\x1F]+)"
                                      : fmt::format("[{}]+", Pattern::quote(string_in(arguments[0]))));
  return std::string(run.strip(text, name != ".rstrip", name != ".lstrip"));
}

Json split(std::string_view text, const std::string& separator) {
  if (separator.empty()) throw InputError("a separator is empty");
  Json parts = Json::array();
  for (std::size_t end = 0; end != std::string::npos;
       text.remove_prefix(std::min(text.size(), end + separator.size()))) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
    require_room(std::ssize(parts) * bytes_of(""));
  }
  return parts;
}

std::optional<bool> test(const std::string& name, const Value& subject) {
  static const std::map<std::string, bool (*)(const Json&)> tests{
      {"is defined", [](const Json& /*value*/) { return true; }},
      {"is none", [](const Json& value) { return value.is_null(); }},
      {"is true", [](const Json& value) { return value.is_boolean() && value == true; }},
      {"is false", [](const Json& value) { return value.is_boolean() && value == false; }},
      {"is string", [](const Json& value) { return value.is_string(); }},
      {"is mapping", [](const Json& value) { return value.is_object(); }},
      {"is iterable", [](const Json& value) { return value.is_structured() || value.is_string(); }}};
  if (name == "is undefined") return !subject;
  const auto found = tests.find(name);
  if (found == tests.end()) return std::nullopt;
  return subject ? found->second(*subject) : name == "is iterable";
}

}  // namespace

Allowance::Allowance(const Json& input) : input_bytes_(bytes_of(input)) {
  bytes_left = 8 * kMiB + 16 * input_bytes_;
}

Allowance::~Allowance() {
  bytes_left = kNoBound;
}

void Allowance::spend(Index bytes) {
  require_room(bytes);
  bytes_left -= bytes;
}

void Allowance::check_text(const std::string& text) const {
  if (std::ssize(text) > kMiB + 4 * input_bytes_) throw InputError("it writes far more than the conversation holds");
}

Index bytes_of(const Json& json) {
  constexpr Index kForEachValue = 64;
  if (!json.is_structured())
    return kForEachValue + (json.is_string() ? std::ssize(json.get_ref<const std::string&>()) : 0);
  return std::transform_reduce(json.begin(), json.end(), kForEachValue, std::plus(), bytes_of);
}

Value value_of(Json json) {
  const Index bytes = bytes_of(json);
  Allowance::spend(bytes);
  const auto release = [bytes](const Json* value) {
    bytes_left += bytes;
    delete value;
  };
  return {new Json(std::move(json)), release};
}

const Json& defined(const Value& value) {
  if (!value) throw InputError("a value is undefined");
  return *value;
}

bool is_true(const Value& value) {
  if (!value || value->is_null()) return false;
  if (value->is_string()) return !string_in(value).empty();
  return value->is_boolean() ? value->get<bool>() : value->is_number() ? *value != 0 : !value->empty();
}

std::string text_of(const Value& value) {
  if (!value) return "";
  if (value->is_string()) return *value;
  if (value->is_number_integer()) return value->dump();
  if (value->is_null() || value->is_boolean()) return value->is_null() ? "None" : *value == true ? "True" : "False";
  throw InputError("writing out a value of the type {} is not implemented", value->type_name());
}

Value element_of(const Value& container, const Value& key) {
  if (defined(key).is_string())
    return defined(container).contains(string_in(key)) ? Value(container, &(*container)[string_in(key)]) : nullptr;
  const Value list = as_list(container);
  const Index index = integer_in(key) + (integer_in(key) < 0 ? std::ssize(*list) : 0);
  return list->is_array() && index >= 0 && index < std::ssize(*list) ? Value(list, &(*list)[index]) : nullptr;
}

Value slice_of(const Value& container, const Value& start, const Value& stop, const Value& step) {
  const Value list = as_list(container);
  const Index size = std::ssize(*list);
  const Index stride = step ? integer_in(step) : 1;
  if (stride == 0 || !list->is_array()) throw InputError("a slice makes no sense");
  const auto bound = [&](const Value& given, bool at_start) {
    const Range range = stride > 0 ? Range{0, size} : Range{-1, size - 1};
    if (!given) return at_start == (stride > 0) ? range.begin : range.end;
    return std::clamp(integer_in(given) + (integer_in(given) < 0 ? size : 0), range.begin, range.end);
  };
  Json part = Json::array();
  for (Index i = bound(start, true), end = bound(stop, false); stride > 0 ? i < end : i > end; i += stride)
    part.push_back((*list)[i]);
  return value_of(container->is_string() ? Json(fmt::format("{}", fmt::join(part.get<std::vector<std::string>>(), "")))
                                         : part);
}

Value apply_operator(const std::string& name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=")
    return value_of((left && right ? *left == *right : left == right) == (name == "=="));
  if (name == "~") return value_of(text_of(left) + text_of(right));
  if (name == "in") {
    if (!right) return value_of(false);
    if (right->is_string()) return value_of(string_in(right).contains(string_in(left)));
    return value_of(right->is_object() ? right->contains(string_in(left))
                                       : left && std::find(right->begin(), right->end(), *left) != right->end());
  }
  if (name == "+" && defined(left).is_string()) return value_of(string_in(left) + string_in(right));
  const Index a = integer_in(left);
  const Index b = integer_in(right);
  if (name == "+" || name == "-" || name == "*") return value_of(name == "+" ? a + b : name == "-" ? a - b : a * b);
  if (name == "%" && b > 0) return value_of((a % b + b) % b);
  if (name[0] == '<' || name[0] == '>') return value_of(a == b ? name.size() == 2 : (a < b) == (name[0] == '<'));
  throw InputError("the operator '{}' is not implemented for {} and {}", name, a, b);
}

Value apply_function(const std::string& name, const Value& subject, std::span<const Value> arguments) {
  const std::size_t count = arguments.size();
  if (const auto passes = test(name, subject)) return value_of(*passes);
  if (count <= 1 && (name == "|trim" || name == ".strip" || name == ".lstrip" || name == ".rstrip"))
    return value_of(stripped(text_of(subject), name, arguments));
  if (count == 0 && name == "|length")
    return value_of(!subject ? 0 : subject->is_string() ? count_characters(string_in(subject)) : std::ssize(*subject));
  if (count == 0 && name == "|string") return value_of(text_of(subject));
  if (count == 1 && name == "|default") return subject ? subject : arguments[0];
  if (count == 1 && name == ".startswith") return value_of(string_in(subject).starts_with(string_in(arguments[0])));
  if (count == 1 && name == ".endswith") return value_of(string_in(subject).ends_with(string_in(arguments[0])));
  if (count == 1 && name == ".split") return value_of(split(string_in(subject), string_in(arguments[0])));
  if ((count == 1 || count == 2) && name == ".get") {
    const Value found = element_of(subject, arguments[0]);
    return found ? found : count == 2 ? arguments[1] : value_of(nullptr);
  }
  throw InputError("'{}' with {} arguments is not implemented", name, count);
}

}  // namespace gptq::jinja
