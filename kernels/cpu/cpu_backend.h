#pragma once

#include "kernels/core/backend.h"

namespace gptq {

/// Runs on `threads` cores. Only the thread that made it may call it.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace gptq
