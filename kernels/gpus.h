#pragma once

#include <string>
#include <vector>

#include "kernels/backend.h"

namespace gptq {

/// The identity of each GPU this process may use, by CUDA's numbering: equal on two ranks that see the same card.
/// Empty where there is no GPU. Throws where there is one that cannot be used.
std::vector<std::string> visible_gpus();

std::unique_ptr<Backend> open_gpu(int number);

/// The entry point of the CUDA module.
extern "C" Backend* gptq_make_cuda_backend(int number);

}  // namespace gptq
