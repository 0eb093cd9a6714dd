#include "coordinator/job/source_identity.h"

#include "kernels/core/error.h"
#include "storage/io/digest.h"

namespace gptq {
namespace {

/// The first layer's inputs come from the embeddings, so they count as part of it too.
std::string digest_of_layer(const ModelWeights& weights, Index layer) {
  const Architecture& model = weights.model();
  std::set<std::string> embeddings;
  for (const Stage& embedding : model.embeddings()) embeddings.insert(embedding.linears[0].name + ".weight");
  for (const SmallTensor& tensor : model.entry().small_tensors) embeddings.insert(tensor.name);
  const std::string prefix = model.prefix(layer);
  Digest digest;
  for (const auto& [name, tensor] : weights.store().table()) {
    const bool is_part = layer < model.layers ? name.starts_with(prefix) || (layer == 0 && embeddings.contains(name))
                                              : !model.is_in_layers(name);
    if (is_part) weights.store().add_to(digest, name);
  }
  return digest.hex();
}

std::string stamp_of_shards(const TensorStore& store) {
  Digest digest;
  for (const std::string& shard : store.shards()) digest.add(stamp_of(store.files().path(shard)));
  return digest.hex();
}

}  // namespace

OrderedJson identity_of(const Config& config, const ModelWeights& weights) {
  return {{"the config", Digest().add(Json(config.values()).dump()).hex()},
          {"the weights", weights.store().fingerprint()}};
}

OrderedJson layer_identity(const ModelWeights& weights, Index layer) {
  if (!weights.store().is_only_sampled()) return {};
  return {{"digest", digest_of_layer(weights, layer)}, {"stamp", stamp_of_shards(weights.store())}};
}

void require_same_layer(const ModelWeights& weights, Index layer, const OrderedJson& recorded, const fs::path& output) {
  if (recorded.is_null() || recorded.at("stamp") == stamp_of_shards(weights.store()) ||
      recorded.at("digest") == digest_of_layer(weights, layer))
    return;
  throw InputError("{} holds another job: the weights of {} have changed {}. Choose another folder with -o.", output,
                   weights.store().files().name(),
                   layer == weights.model().layers ? "outside its layers"
                   : layer == 0                    ? "in its embeddings or its first layer"
                                                   : fmt::format("in layer {}", layer));
}

void check_rotation(const ModelWeights& weights, const QuantizationLayout& layout, const fs::path& output) {
  if (layout.rotated && (!weights.model().gives_logits() || !weights.other_tensors().empty())) {
    throw InputError(
        "{} holds a job that rotated the model's hidden states, which destroys its outputs. Quantize it "
        "again, into another folder.",
        output);
  }
}

}  // namespace gptq
