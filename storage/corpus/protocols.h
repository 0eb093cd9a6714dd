#pragma once

#include "model/tokenizer/tokenizer.h"
#include "storage/corpus/test_text.h"

namespace gptq {

/// One project's way from a text to the tokens whose predictions count. docs/evaluation.md names their sources.
struct Protocol {
  enum class Bos : std::uint8_t { never, before_text, opens_every_window };

  std::string_view name;
  Index length = 0;
  Index stride = 0;  ///< From one window's start to the next. Zero is the length.
  Index most_windows = std::numeric_limits<Index>::max();
  Bos bos = Bos::before_text;
  bool as_in_papers = false;    ///< See TestText. Special tokens are then found in the text, as transformers does.
  bool keeps_last = false;      ///< Whether a last window that is not full is scored.
  bool scores_half = false;     ///< Whether only the second half of each window is scored.
  bool splits_records = false;  ///< Each record that is not tiny is one window.
};

inline constexpr std::array kProtocols{
    Protocol{.name = "gptq", .length = 2048, .as_in_papers = true},
    Protocol{.name = "llama.cpp", .length = 512, .bos = Protocol::Bos::opens_every_window, .scores_half = true},
    Protocol{.name = "exllama",
             .length = 2048,
             .most_windows = 100,
             .bos = Protocol::Bos::never,
             .keeps_last = true,
             .splits_records = true},
    Protocol{.name = "strided", .length = 2048, .stride = 512, .as_in_papers = true, .keeps_last = true}};

/// Takes a window, and the number of its first positions whose predictions do not count.
using WindowSink = std::function<void(Tokens, Index)>;

/// Cuts a text into the protocol's windows. A text too short for one window gives a short one.
void cut_windows(TestText& text, const Tokenizer& tokenizer, const Protocol& protocol, const WindowSink& sink);

}  // namespace gptq
