#pragma once

#include <vector>

#include "storage/io/file.h"

namespace gptq {

/// What a Python pickle describes, read without running any of it: a call stays a note of its function and arguments.
/// Values refer to each other by number, so neither deep nesting nor a cycle costs any stack.
class Pickle {
 public:
  enum class Kind : std::uint8_t { other, integer, text, global, sequence, dictionary, call, persistent };

  struct Value {
    Kind kind = Kind::other;
    Index number = 0;
    std::string text;  ///< A global is "module.name".
    /// A sequence's members, a dictionary's keys and values in turn, a call's function and arguments, or a persistent
    /// id.
    std::vector<std::uint32_t> parts;
  };

  /// Reads the pickle that starts the range. Throws an InputError if it is damaged, is longer than 16 MiB, or names a
  /// global that `is_allowed` does not know.
  Pickle(const Bytes& file, Range range, bool (*is_allowed)(std::string_view global));

  /// The offset in the file just past it.
  [[nodiscard]] Index end() const { return end_; }

  // These throw an InputError unless the value is there and of that kind.
  [[nodiscard]] const Value& root(Kind kind) const { return checked(values_[root_], kind); }
  [[nodiscard]] const Value& part(const Value& whole, std::size_t index, Kind kind) const;
  [[nodiscard]] Kind kind_of_part(const Value& whole, std::size_t index) const;

 private:
  class Reader;

  [[nodiscard]] const Value& checked(const Value& value, Kind kind) const;

  std::string name_;
  std::vector<Value> values_;
  std::uint32_t root_ = 0;
  Index end_ = 0;
};

}  // namespace gptq
