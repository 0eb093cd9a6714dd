#pragma once

#include <functional>
#include <string>

#include "model/description/json.h"

namespace gptq {

/// A model's Jinja template for conversations, as transformers runs it. Debian has no Jinja for C++, and templates use
/// little of it: `if`, `for`, `set`, and plain expressions. Anything else is refused by name, never passed over.
class ChatTemplate {
 public:
  /// `special_tokens` has the variables such as `bos_token`. `name` is for messages.
  ChatTemplate(std::string_view source, Json special_tokens, std::string name);

  /// `messages` is a list of objects with a `role` and a `content`. `opens_answer` is add_generation_prompt.
  [[nodiscard]] std::string render(const Json& messages, bool opens_answer = false) const;

 private:
  struct Rendering;
  using Block = std::function<void(Rendering&)>;
  class Parser;

  Json special_tokens_;
  std::string name_;
  Block body_;
};

}  // namespace gptq
