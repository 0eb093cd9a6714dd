#pragma once

#include "model/tokenizer/vocabulary.h"

namespace gptq {

/// Turns tokens into text as they come, and shows it unless it is `quiet`.
class Transcript {
 public:
  Transcript(Vocabulary vocabulary, bool starts_text, bool quiet);

  void add(Token token);
  /// Returns all of the text.
  std::string finish();

 private:
  void show(std::string more);

  Vocabulary vocabulary_;
  bool drops_space_;
  bool quiet_;
  std::string pending_;
  std::string text_;
};

}  // namespace gptq
