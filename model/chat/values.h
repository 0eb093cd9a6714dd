#pragma once

// The values of the part of Jinja that chat templates use, and what Python does with them. Whatever is not here throws
// an InputError that names it.

#include <memory>
#include <span>

#include "model/description/json.h"

namespace gptq::jinja {

/// Null if undefined. An element shares its container's memory.
using Value = std::shared_ptr<const Json>;

/// While it lives, it bounds the memory of all the values that this thread holds.
class Allowance {
 public:
  /// The allowance for a template with this input. No real template comes near it.
  explicit Allowance(const Json& input);
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance();

  /// Counts memory that is held outside a Value. A negative count gives memory back.
  static void spend(Index bytes);
  /// Throws if the template has written too much.
  void check_text(const std::string& text) const;

 private:
  Index input_bytes_;
};

/// About how much memory a value takes.
Index bytes_of(const Json& json);

/// Makes a Value, or throws if that would exceed the allowance.
Value value_of(Json json);

bool is_true(const Value& value);
std::string text_of(const Value& value);
const Json& defined(const Value& value);

Value element_of(const Value& container, const Value& key);
Value slice_of(const Value& container, const Value& start, const Value& stop, const Value& step);
Value apply_operator(const std::string& name, const Value& left, const Value& right);
/// Filters, tests and methods, named as "|trim", "is none" and ".strip".
Value apply_function(const std::string& name, const Value& subject, std::span<const Value> arguments);

}  // namespace gptq::jinja
