#pragma once

#include <functional>

#include "kernels/core/row_sharing.h"
#include "kernels/core/view.h"
#include "model/description/tokens.h"
#include "model/forward/run.h"

namespace gptq {

/// Whole samples that go through a stage together.
struct Chunk {
  std::vector<Index> samples;  ///< The samples' places in the job's list.
  std::vector<Run> runs;
  Tokens tokens;
};

/// Calls `visit(rows, length)` for each run of equally long samples, with the rows of `x` that hold their first tokens.
void visit_first_tokens(const Chunk& chunk, DeviceView x, const std::function<void(DeviceView, float)>& visit);

/// This rank's share of the samples, in chunks. It follows from the lengths and the ranks alone, and may be empty.
std::vector<Chunk> make_chunks(const Samples& samples, const RowSharing& ranks, Index chunk_tokens);

}  // namespace gptq
