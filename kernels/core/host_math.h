#pragma once

#include "kernels/core/matrix.h"
#include "kernels/grids/grid.h"

namespace gptq {

/// Backend::copy for host memory, on the calling thread.
void convert(HostView source, HostView target);

/// Both have the same type, of two or four bytes.
void transpose(HostView source, HostView target);

/// Whether a contiguous float matrix holds no NaN and no infinity.
bool all_finite(HostView matrix);

/// Of a contiguous float matrix, or of the weights that codes stand for.
Index count_zeros(HostView matrix);
Index count_zeros(const HostPacked& packed, Grid grid);

}  // namespace gptq
