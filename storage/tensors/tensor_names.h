#pragma once

#include "model/description/architecture.h"
#include "storage/tensors/tensor_store.h"

namespace gptq {

/// Gives the tensors the names that `model` has for them, whichever of the spellings that transformers loads they have.
/// Drops masks and RoPE's frequencies, which old files keep and which follow from the config.
void tidy_names(const Architecture& model, TensorStore& store);

}  // namespace gptq
