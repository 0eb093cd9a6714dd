#pragma once

// How a later run knows that it has the source model which a job began with.

#include "storage/tensors/model_weights.h"

namespace gptq {

/// The settings that tell a source model from others. A large folder's weights are only sampled for this.
OrderedJson identity_of(const Config& config, const ModelWeights& weights);

/// For a model whose weights were only sampled: a digest of every byte of one layer, or of the ends, to be kept with
/// its result. Otherwise null. It is quick while those tensors are still in the system's cache.
OrderedJson layer_identity(const ModelWeights& weights, Index layer);

/// Throws an InputError unless the layer is as `recorded` in the folder `output`. It is read again only if a file's
/// size, time or inode has changed.
void require_same_layer(const ModelWeights& weights, Index layer, const OrderedJson& recorded, const fs::path& output);

/// Throws an InputError if a job has rotated hidden states that something else than lm_head reads.
void check_rotation(const ModelWeights& weights, const QuantizationLayout& layout, const fs::path& output);

}  // namespace gptq
