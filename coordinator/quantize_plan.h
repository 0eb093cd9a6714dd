#pragma once

// What `quantize`, its dry run and `fetch` all work out before they touch a weight.

#include "coordinator/plan.h"
#include "storage/model_files.h"
#include "worker/quantize.h"

namespace gptq {

/// The config of a model that can be quantized.
Config read_source_config(ModelFiles& files);

Grid choose_grid(const QuantizeOptions& options, const Architecture& model);

Plan plan_quantizing(const Resources& resources, const QuantizeJob& job);

/// One rank's arithmetic in matrix products, by phase.
std::array<double, kPhases> count_flops(const Resources& resources, const QuantizeJob& job);

/// The model and its checkpoint together.
Index output_bytes(const Architecture& model, DType stored, Grid grid);

/// The numbers of GPUs that a server can split the result over.
std::vector<Index> tensor_parallel_sizes(const Architecture& model, Grid grid);

}  // namespace gptq
