#pragma once

#include "storage/io/file.h"
#include "storage/tensors/tensor_info.h"

namespace gptq {

/// The tensors of a state dict that torch.save wrote, in its zip form or the one before. Their `file` is left empty.
TensorTable read_pytorch_header(const Bytes& file);

}  // namespace gptq
