#pragma once

#include "storage/io/file.h"

namespace gptq::test {

/// Turns `folder`/model.safetensors, in bf16, into indexed PyTorch shards of equal tensor counts, so that layers
/// straddle them. They use Zip64, as files past 4 GiB do.
void convert_to_pytorch_shards(const fs::path& folder, int shards);

}  // namespace gptq::test
