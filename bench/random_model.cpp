#include "bench/random_model.h"

#include <cmath>
#include <random>

#include "kernels/core/host_math.h"
#include "model/description/architecture.h"
#include "storage/tensors/model_weights.h"
#include "storage/tensors/safetensors.h"

namespace gptq {
namespace {

TensorTable tensors_of(const Architecture& model, DType type) {
  std::vector<Stage> stages = model.embeddings();
  stages.insert(stages.end(), {model.entry(), model.head()});
  for (Index layer = 0; layer < model.layers; ++layer) stages.append_range(model.stages(layer));
  TensorTable tensors;
  for (const Stage& stage : stages) {
    for (const SmallTensor& vector : stage.small_tensors) {
      if (!vector.name.empty() && vector.is_allowed) tensors[vector.name] = TensorInfo::of(type, vector.shape);
    }
    const bool transposed = model.stores_transposed && stage.layer < model.layers;
    for (const Linear& linear : stage.linears)
      tensors[model.prefix(stage.layer) + linear.name + ".weight"] =
          TensorInfo::of(type, transposed ? Shape{stage.inputs, linear.outputs} : Shape{linear.outputs, stage.inputs});
  }
  if (model.tied) tensors.erase(model.names.head + ".weight");
  return tensors;
}

/// The sum of four uniform numbers from one draw: near enough to a unit Gaussian, and quick enough for billions.
float bell(std::mt19937_64& random) {
  const std::uint64_t bits = random();
  const auto sum =
      static_cast<int>((bits & 0xFFFFU) + (bits >> 16U & 0xFFFFU) + (bits >> 32U & 0xFFFFU) + (bits >> 48U));
  return static_cast<float>(sum - 2 * 0xFFFF) / 37837;
}

}  // namespace

void write_random_model(const Config& config, const fs::path& folder, unsigned seed) {
  const Architecture model = describe(config);
  const DType type = declared_type(config);
  fs::create_directories(folder);
  const SafetensorsWriter writer(folder / "model.safetensors", tensors_of(model, type));
  std::mt19937_64 random(seed);
  for (const auto& [name, tensor] : writer.tensors()) {
    const bool is_norm =
        tensor.shape.size() == 1 && (name.ends_with(".weight") || name.ends_with("scale") || name.ends_with("scalar"));
    // Outliers in the final norm would let the luck of a few channels decide the model's whole error.
    const bool in_layer = name.starts_with(model.names.layers);
    float deviation = tensor.shape.size() == 1 ? 0.1F : 0.7F / std::sqrt(static_cast<float>(tensor.shape.back()));
    // Where attention does not scale its scores, trained queries are smaller instead.
    for (const Attention& attention : model.branches<Attention>()) {
      if (attention.scale == 1 && name.ends_with(attention.modules.in[0].name + ".weight"))
        deviation /= std::sqrt(static_cast<float>(attention.heads.head_size));
    }
    for (const Range piece : pieces_of({0, tensor.bytes / size_of(type)}, kMiB)) {
      std::vector<float> values(piece.size());
      for (float& value : values) value = deviation * bell(random);
      for (std::size_t i = 0; is_norm && i < values.size(); ++i) values[i] += in_layer && i % 97 == 5 ? 8 : 1;
      const HostMatrix stored = host_matrix(type, 1, piece.size());
      convert(view_of(values), stored);
      writer.write(name, piece.begin * size_of(type), stored.span());
    }
  }
  write_file(folder / "config.json", config.values().dump(2));
}

}  // namespace gptq
