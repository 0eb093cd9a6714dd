#pragma once

#include <map>

#include "model/description/stage_tensors.h"

namespace gptq {

/// Sequences of one length, one after another.
struct Run {
  Index sequences = 0;
  Index length = 0;

  [[nodiscard]] Index tokens() const { return sequences * length; }
};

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

  /// qkv: [tokens, heads.width()], y: [tokens, heads * head_size]. The tokens continue the cache, and are added to it.
  void attend(const Stage& stage, DeviceView vectors, DeviceView qkv, Run run, KvCache& cache, DeviceView y) const;

 private:
  /// The tables of a position encoding, with a row or column for each position. Each is empty if the attention has no
  /// such encoding.
  struct Tables {
    DeviceMatrix rotary;
    DeviceMatrix alibi;
  };

  void normalize_heads(const Stage& stage, DeviceView vectors, DeviceView qkv) const;
  [[nodiscard]] DeviceMatrix bias_by_distance(const Attention& attention, DeviceView table, Index length) const;

  Backend& backend_;
  const Architecture& model_;
  std::map<const Attention*, Tables> tables_;
};

}  // namespace gptq
