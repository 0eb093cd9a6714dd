#include "bench/random_model.h"

#include <cmath>
#include <random>

#include "kernels/host_math.h"
#include "model/architecture.h"
#include "storage/weights/model_weights.h"
#include "storage/weights/safetensors.h"

namespace gptq {
namespace {

TensorTable tensors_of(const Architecture& model, DType type) {
  TensorTable tensors{{model.names.embedding + ".weight", TensorInfo::of(type, {model.vocabulary, model.hidden})}};
  for (Index layer = 0; layer <= model.layers; ++layer) {
    const std::string prefix = model.prefix(layer);
    for (const Stage& stage : layer < model.layers ? model.stages() : std::vector{model.head()}) {
      if (!stage.norm.empty()) tensors[prefix + stage.norm + ".weight"] = TensorInfo::of(type, {stage.inputs});
      if (!stage.norm.empty() && model.norm.kind == NormKind::layer)
        tensors[prefix + stage.norm + ".bias"] = TensorInfo::of(type, {stage.inputs});
      for (const Linear& linear : stage.linears) {
        tensors[prefix + linear.name + ".weight"] = TensorInfo::of(type, {linear.outputs, stage.inputs});
        if (linear.bias) tensors[prefix + linear.name + ".bias"] = TensorInfo::of(type, {linear.outputs});
      }
    }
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
    const bool is_norm = tensor.shape.size() == 1 && name.ends_with(".weight");
    // Outliers in the final norm would let the luck of a few channels decide the model's whole error.
    const bool in_layer = name.starts_with(model.names.layers);
    const float deviation = tensor.shape.size() == 1 ? 0.1F : 0.7F / std::sqrt(static_cast<float>(tensor.shape[1]));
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
