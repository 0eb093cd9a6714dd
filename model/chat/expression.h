#pragma once

#include <functional>
#include <map>

#include "model/chat/values.h"

namespace gptq::jinja {

using Variables = std::map<std::string, Value>;
using Expression = std::function<Value(const Variables&)>;

/// Reads the inside of one tag, from left to right.
class TagReader {
 public:
  explicit TagReader(std::string_view text) : rest_(text) {}

  /// What has not been read.
  [[nodiscard]] std::string_view rest() const { return rest_; }
  /// Takes this word or sign if it comes next.
  bool takes(std::string_view token);
  void expect(std::string_view token);
  std::string name();
  Expression expression();
  /// An expression without `if`, for where an `if` means something else.
  Expression plain_expression() { return operators(0); }

 private:
  [[nodiscard]] bool at_tag_end();
  Expression operators(std::size_t level);
  Expression suffixed(Expression subject);
  Expression subscript(const Expression& subject);
  Expression function(const std::string& name, const Expression& subject);
  Expression atom();
  Expression call(const std::string& name);
  std::vector<Expression> list_until(std::string_view end);
  std::string string_literal();

  std::string_view rest_;
  int tokens_ = 0;
  int depth_ = 0;
};

}  // namespace gptq::jinja
