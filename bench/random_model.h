#pragma once

#include "model/description/config.h"
#include "storage/io/file.h"

namespace gptq {

/// Writes config.json and model.safetensors, with seeded random weights of the config's shape and type. Activations
/// keep their size through the layers, and a few channels of each norm are far larger than the rest, as in real models.
void write_random_model(const Config& config, const fs::path& folder, unsigned seed = 0);

}  // namespace gptq
