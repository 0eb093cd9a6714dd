#pragma once

#include "coordinator/cli/options.h"
#include "coordinator/data/held_out.h"
#include "model/description/architecture.h"
#include "storage/corpus/chats.h"
#include "storage/corpus/tokenizer_files.h"

namespace gptq {

/// The calibration options with every default filled in. They follow from the model alone, never from what is
/// reachable.
struct Calibration {
  enum class Source : std::uint8_t { self, data_set, file };

  Source source = Source::file;
  std::string name;  ///< "self", the data set's or the file's.
  WindowShape shape;
  std::uint64_t seed = 0;
};

Calibration choose_calibration(const CalibrationOptions& options, const Architecture& model);

/// The samples of a data set or of a file. `memory` is the host's budget.
CalibrationSet read_samples(const CalibrationOptions& options, ModelFiles& files, const Architecture& model,
                            Index memory, Repeats repeats = Repeats::avoided);

/// Samples that take as much memory as any real ones of that shape, for planning.
CalibrationSet placeholder_samples(WindowShape shape, const Architecture& model);

/// The window length that was asked for, or the default cut to the model's context.
Index window_length(std::optional<Index> asked, Index otherwise, Index context);

/// Throws an InputError if there are no samples, or if the tokenizer gave an id that the model does not have.
void check_samples(const Samples& samples, const std::string& source, Index vocabulary);

Index parameter_count(const Architecture& model);
Index widest_input(const Architecture& model);

}  // namespace gptq
