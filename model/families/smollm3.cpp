#include "model/families/families.h"

namespace gptq {

// Llama, but some layers do without RoPE.
Architecture describe_smollm3(const Config& config) {
  const Config full = with_defaults(config, {{"num_key_value_heads", 4},
                                             {"max_position_embeddings", 32768},
                                             {"rope_theta", 2e6},
                                             {"tie_word_embeddings", true}});
  Architecture model = describe_llama(full);
  const std::vector<Index> has_rope = read_numbers(full, "no_rope_layers");  // despite its name
  if (full.has("no_rope_layers") && std::ssize(has_rope) < model.layers)
    full.refuse("no_rope_layers", "but must have one entry for each layer");
  const Index interval = full.size("no_rope_layer_interval", 4);
  const auto lacks_rope = [&](Index layer) {
    return has_rope.empty() ? (layer + 1) % interval == 0 : has_rope[layer] == 0;
  };
  model.change_layers(lacks_rope, [](LayerKind& kind) { std::get<Attention>(kind.branches.front()).rotary.reset(); });
  if (full.flag("use_sliding_window", false)) add_window(model, full, lacks_rope);
  return model;
}

}  // namespace gptq
