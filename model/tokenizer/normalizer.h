#pragma once

#include <functional>
#include <string>

#include "model/description/json.h"

namespace gptq {

/// The `normalizer` of a tokenizer.json.
class Normalizer {
 public:
  explicit Normalizer(const Json& description);

  [[nodiscard]] std::string apply(std::string_view text) const;

 private:
  void add_steps(const Json& description);

  std::vector<std::function<std::string(const std::string&)>> steps_;
};

}  // namespace gptq
