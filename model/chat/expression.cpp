#include "model/chat/expression.h"

#include <array>
#include <cctype>
#include <ctime>

#include "kernels/core/error.h"
#include "kernels/core/integers.h"

namespace gptq::jinja {
namespace {

/// Always 26 July 2024, which templates fall back on too. A job must get the same tokens on the day that it resumes.
std::string fixed_date(const std::string& format) {
  const std::tm date{.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  std::array<char, 256> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &date)};
}

// These limits bound the recursion: a chain of operators takes one call for each, and a bracket one for each
// precedence.
constexpr int kMostTokens = 400;
constexpr int kDeepestBrackets = 32;

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

Expression constant(Json json) {
  return [value = value_of(std::move(json))](const Variables& /*variables*/) { return value; };
}

Expression negation(Expression inner) {
  return [inner = std::move(inner)](const Variables& variables) { return value_of(!is_true(inner(variables))); };
}

Expression joined(const std::string& name, Expression left, Expression right) {
  return [name, left = std::move(left), right = std::move(right)](const Variables& variables) {
    Value first = left(variables);
    if (name != "and" && name != "or") return apply_operator(name, first, right(variables));
    return is_true(first) == (name == "or") ? first : right(variables);
  };
}

Value evaluate(const Expression& expression, const Variables& variables) {
  return expression ? expression(variables) : nullptr;
}

}  // namespace

bool TagReader::at_tag_end() {
  rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  return std::ranges::any_of(std::array{"%}", "-%}", "+%}", "}}", "-}}"},
                             [&](const char* end) { return rest_.starts_with(end); });
}

bool TagReader::takes(std::string_view token) {
  if (at_tag_end() != token.ends_with('}') || !rest_.starts_with(token)) return false;
  if (is_word_letter(token.back()) && rest_.size() > token.size() && is_word_letter(rest_[token.size()])) return false;
  if (++tokens_ > kMostTokens) throw InputError("a tag has more than {} parts", kMostTokens);
  rest_.remove_prefix(token.size());
  return true;
}

void TagReader::expect(std::string_view token) {
  if (!takes(token)) throw InputError("'{:.30}' is not implemented where '{}' should be", rest_, token);
}

std::string TagReader::name() {
  const std::size_t length = at_tag_end() ? 0 : std::ranges::find_if_not(rest_, is_word_letter) - rest_.begin();
  if (length == 0) throw InputError("'{:.30}' is not implemented", rest_);
  std::string word(rest_.substr(0, length));
  expect(word);
  return word;
}

Expression TagReader::expression() {
  if (++depth_ > kDeepestBrackets) throw InputError("a tag is nested more than {} deep", kDeepestBrackets);
  Expression chosen = operators(0);
  --depth_;
  if (!takes("if")) return chosen;
  ++depth_;
  const Expression condition = operators(0);
  --depth_;
  const Expression otherwise = takes("else") ? expression() : nullptr;
  return [=](const Variables& variables) {
    return evaluate(is_true(condition(variables)) ? chosen : otherwise, variables);
  };
}

Expression TagReader::operators(std::size_t level) {
  static const std::vector<std::vector<std::string>> levels{
      {"or"}, {"and"}, {"==", "!=", "<=", ">=", "<", ">", "in", "not"}, {"+", "-"}, {"~"}, {"*", "%"}};
  constexpr std::size_t kComparisons = 2;
  if (level == levels.size()) return takes("-") ? joined("-", constant(0), operators(level)) : suffixed(atom());
  if (level == kComparisons && takes("not")) return negation(operators(level));
  Expression left = operators(level + 1);
  for (int count = 0;; ++count) {
    const auto name = std::ranges::find_if(levels[level], [&](const std::string& sign) { return takes(sign); });
    if (name == levels[level].end()) return left;
    if (level == kComparisons && count > 0) throw InputError("a chain of comparisons is not implemented");
    if (*name == "not") expect("in");
    left = joined(*name == "not" ? "in" : *name, std::move(left), operators(level + 1));
    if (*name == "not") left = negation(std::move(left));
  }
}

Expression TagReader::suffixed(Expression subject) {
  while (true) {
    if (takes("[")) {
      subject = subscript(subject);
    } else if (takes("|")) {
      subject = function('|' + name(), subject);
    } else if (takes("is")) {
      const bool negated = takes("not");
      subject = function("is " + name(), subject);
      if (negated) subject = negation(std::move(subject));
    } else if (takes(".")) {
      const std::string member = name();
      const Expression element = [subject, key = value_of(member)](const Variables& variables) {
        return element_of(subject(variables), key);
      };
      subject = rest_.starts_with('(') ? function('.' + member, subject) : element;
    } else {
      return subject;
    }
  }
}

Expression TagReader::subscript(const Expression& subject) {
  std::array<Expression, 3> parts;
  std::size_t colons = 0;
  while (!takes("]")) {
    if (colons < 2 && takes(":")) {
      ++colons;
    } else {
      parts[colons] = expression();
    }
  }
  return [=](const Variables& variables) {
    const Value first = evaluate(parts[0], variables);
    return colons == 0
               ? element_of(subject(variables), first)
               : slice_of(subject(variables), first, evaluate(parts[1], variables), evaluate(parts[2], variables));
  };
}

// An unknown function is an error only once it is reached. Most templates have such a branch, for tools.
Expression TagReader::function(const std::string& name, const Expression& subject) {
  return [name, subject,
          arguments = takes("(") ? list_until(")") : std::vector<Expression>{}](const Variables& variables) {
    std::vector<Value> values;
    values.reserve(arguments.size());
    for (const Expression& argument : arguments) values.push_back(argument(variables));
    return apply_function(name, subject(variables), values);
  };
}

// A keyword argument becomes an object with that one key.
std::vector<Expression> TagReader::list_until(std::string_view end) {
  std::vector<Expression> items;
  while (!takes(end)) {
    TagReader ahead = *this;
    const std::string keyword =
        !rest_.empty() && std::isalpha(static_cast<unsigned char>(rest_[0])) != 0 ? ahead.name() : "";
    if (!keyword.empty() && !ahead.takes("==") && ahead.takes("=")) {
      *this = ahead;
      items.emplace_back([keyword, value = expression()](const Variables& variables) {
        return value_of({{keyword, defined(value(variables))}});
      });
    } else {
      items.push_back(expression());
    }
    takes(",");
  }
  return items;
}

Expression TagReader::call(const std::string& name) {
  return [name, arguments = list_until(")")](const Variables& variables) {
    if (name == "raise_exception" && arguments.size() == 1)
      throw InputError("it says: {:.200}", text_of(arguments[0](variables)));
    if (name == "strftime_now" && arguments.size() == 1) return value_of(fixed_date(text_of(arguments[0](variables))));
    if (name != "namespace") throw InputError("the function '{}' is not implemented", name);
    Json members = Json::object();
    std::vector<Value> held;  // so that they all count against the allowance
    for (const Expression& argument : arguments) members.update(defined(held.emplace_back(argument(variables))));
    return value_of(members);
  };
}

Expression TagReader::atom() {
  if (takes("(")) {
    Expression inner = expression();
    expect(")");
    return inner;
  }
  if (takes("[")) {
    return [items = list_until("]")](const Variables& variables) {
      Json list = Json::array();
      for (const Expression& item : items) {
        const Value value = item(variables);
        if (defined(value).is_structured()) throw InputError("a list of lists or objects is not implemented");
        list.push_back(*value);
        static_cast<void>(value_of(list));  // so that it stops as soon as it is too large
      }
      return value_of(list);
    };
  }
  if (rest_.starts_with('"') || rest_.starts_with('\'')) return constant(string_literal());
  const std::string word = name();
  if (word.size() < 10 && word.find_first_not_of("0123456789") == std::string::npos && !rest_.starts_with('.'))
    return constant(std::stoi(word));
  if (std::isdigit(static_cast<unsigned char>(word[0])) != 0)
    throw InputError("the number '{}{:.10}' is not implemented", word, rest_);
  static const std::map<std::string, Json> constants{{"true", true},   {"True", true},    {"false", false},
                                                     {"False", false}, {"none", nullptr}, {"None", nullptr}};
  if (constants.contains(word)) return constant(constants.at(word));
  if (takes("(")) return call(word);
  return [word](const Variables& variables) { return variables.contains(word) ? variables.at(word) : nullptr; };
}

std::string TagReader::string_literal() {
  constexpr std::string_view kEscapes = R"(ntr\'")";
  constexpr std::string_view kMeanings = "\n\t\r\\'\"";
  std::string text;
  std::size_t at = 1;
  for (; at + 1 < rest_.size() && rest_[at] != rest_[0]; ++at) {
    const bool escaped = rest_[at] == '\\';
    const std::size_t kind = escaped ? kEscapes.find(rest_[++at]) : 0;
    if (kind == std::string::npos) throw InputError("the escape '\\{}' is not implemented", rest_[at]);
    text += escaped ? kMeanings[kind] : rest_[at];
  }
  rest_.remove_prefix(std::min(at + 1, rest_.size()));
  return text;
}

}  // namespace gptq::jinja
