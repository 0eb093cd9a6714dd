#pragma once

// The windows that a job measures itself on, and which of their tokens calibration has not seen.

#include "storage/corpus/windows.h"

namespace gptq {

struct CalibrationSet {
  Samples samples;
  /// With no text to spare, these are a few tokens of the samples, which still show a broken result.
  Samples held_out;
};

/// The windows to measure on, for calibration samples of that shape.
WindowShape held_out_shape(WindowShape samples);

/// Holds out those of the spare windows that have most that is new.
CalibrationSet hold_out(Draw drawn, WindowShape shape);

/// For each held-out window, its first positions that calibration has seen too, such as a system prompt. Empty if what
/// remains is too little for a quality figure.
std::vector<Index> seen_positions(const CalibrationSet& set);

}  // namespace gptq
