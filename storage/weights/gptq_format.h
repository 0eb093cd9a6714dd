#pragma once

// The GPTQ layout that every loader takes: symmetric, zero points stored less one, groups in their plain order.

#include <vector>

#include "model/architecture.h"
#include "storage/weights/tensor_info.h"

namespace gptq {

/// The tensors that stand for `module`.weight.
TensorTable packed_tensors(const std::string& module, Grid grid, Index inputs, Index outputs);

/// The contents of qzeros and g_idx, which are the same for every model.
std::vector<std::int32_t> zero_point_words(Grid grid, Index inputs, Index outputs);
std::vector<std::int32_t> group_indices(Grid grid, Index inputs);

/// The object that goes under `quantization_config`, and into quantize_config.json.
OrderedJson quantization_config(Grid grid, const Architecture& model);

/// Empty for a model that is not quantized. Throws an InputError for any layout but the one above.
std::optional<Grid> read_grid(const Config& config);

/// The largest usual group size that divides every width of the model.
int default_group_size(const Architecture& model);

/// Throws an InputError, naming the sizes that would work, if the model's widths do not fit the grid.
void check_grid(Grid grid, const Architecture& model);

}  // namespace gptq
