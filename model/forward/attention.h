#pragma once

#include <map>

#include "model/description/stage_tensors.h"
#include "model/forward/run.h"

namespace gptq {

/// One layer's keys and values for a batch of sequences that grow together.
struct KvCache {
  DeviceMatrix keys;
  DeviceMatrix values;
  Index capacity = 0;
  Index length = 0;
};

/// Runs a model's attention: its norms, positions and windows around Backend::attend.
class AttentionPass {
 public:
  /// For sequences of up to `longest` tokens. `model` must outlive it.
  AttentionPass(Backend& backend, const Architecture& model, Index longest);

  [[nodiscard]] KvCache make_cache(const Stage& stage, DType type, Index sequences, Index capacity) const;

  /// The columns that `attend` needs after those of the stage's product.
  [[nodiscard]] Index spare_columns(const Stage& stage) const;

  /// `source` and `target` are whole rows of the stage's buffers. The tokens continue the cache, and are added to it.
  void attend(const Stage& stage, DeviceView vectors, DeviceView product, DeviceView source, Run run, KvCache& cache,
              DeviceView target) const;

 private:
  /// Each is empty if the attention has no use for it.
  struct Tables {
    DeviceMatrix rotary;
    DeviceMatrix alibi;
    /// Where the columns of the queries, keys and values are, if the linears do not give them as HeadLayout says.
    DeviceMatrix order;
    /// Where the gates are in the product, or in latent attention the outputs among their padding.
    DeviceMatrix output_order;
  };

  /// The queries, keys and values in the attention's HeadLayout. `room` receives the memory, if any is needed.
  DeviceView arrange(const Stage& stage, DeviceView product, DeviceView source, DeviceMatrix& room) const;
  void normalize_heads(const Stage& stage, DeviceView vectors, DeviceView qkv) const;
  [[nodiscard]] DeviceMatrix bias_by_distance(const Attention& attention, DeviceView table, Index length) const;

  Backend& backend_;
  const Architecture& model_;
  std::map<const Attention*, Tables> tables_;
};

}  // namespace gptq
