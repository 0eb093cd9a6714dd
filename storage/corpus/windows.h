#pragma once

// From a corpus to the samples that a model sees.

#include "model/tokenizer/tokenizer.h"
#include "storage/corpus/corpus.h"

namespace gptq {

struct WindowShape {
  Index count = 0;
  Index length = 0;

  [[nodiscard]] Index tokens() const { return count * length; }
};

struct Draw {
  Samples samples;
  Samples spare;  ///< Further samples of the same kind, as far as there are any, to measure on.
};

/// Whether samples may be alike. They could in the jobs that the first release has checkpoints of.
enum class Repeats : std::uint8_t { avoided, kept };

/// Keeps the first of equal samples, and returns how many it drops.
Index drop_duplicates(Samples& samples);

/// More than the bytes of text that one token stands for, on average, in any usual text.
inline constexpr Index kBytesPerToken = 8;

/// Up to `count` rows of a tokenized corpus, exactly as they are.
Samples read_rows(Corpus& corpus, TokenLimits limits, Index count);

/// Windows from all over the text, for calibration: fewer if it is short, and one short one if it does not fill any.
/// Each starts with the tokenizer's BOS, if it has one, and never with two, and ends with its EOS likewise. Memory
/// follows the windows, not the text.
Draw sample_windows(Corpus& corpus, const Tokenizer& tokenizer, WindowShape shape, WindowShape spare,
                    std::uint64_t seed);

}  // namespace gptq
