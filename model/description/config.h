#pragma once

#include <optional>
#include <string>

#include "kernels/core/integers.h"
#include "model/description/json.h"

namespace gptq {

/// A model's config.json, or an object inside it. Null counts as absent, and every error names the key.
class Config {
 public:
  Config(OrderedJson values, std::string source);

  [[nodiscard]] const OrderedJson& values() const { return values_; }
  [[nodiscard]] const std::string& source() const { return source_; }
  [[nodiscard]] bool has(const std::string& key) const { return values_.contains(key) && !values_[key].is_null(); }

  /// A whole number from 1 to 2^24.
  [[nodiscard]] Index size(const std::string& key, std::optional<Index> otherwise = {}) const;
  /// A whole number from 0 to 2^24.
  [[nodiscard]] Index count(const std::string& key, Index otherwise) const;
  [[nodiscard]] double positive(const std::string& key, std::optional<double> otherwise = {}) const;
  [[nodiscard]] bool flag(const std::string& key, bool otherwise) const;
  [[nodiscard]] std::string text(const std::string& key, const std::optional<std::string>& otherwise = {}) const;
  /// Empty if absent.
  [[nodiscard]] Config object(const std::string& key) const;

  /// For an option that changes the arithmetic in a way that is not implemented, unless it is `neutral`.
  void refuse_unless(const std::string& key, const OrderedJson& neutral) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;

 private:
  template <class T, class IsValid>
  T get(const std::string& key, const std::optional<T>& otherwise, std::string_view wanted, IsValid is_valid) const;

  OrderedJson values_;
  std::string source_;
};

/// Also takes the bare `Infinity` that Python writes, and keeps it in the spelling of transformers 5.
Config parse_config(std::string_view text, const std::string& source);

}  // namespace gptq
