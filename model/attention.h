#pragma once

#include "model/stage_tensors.h"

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

/// A model's attention: its norms, positions and windows around Backend::attend.
class Attention {
 public:
  /// For sequences of up to `longest` tokens.
  Attention(Backend& backend, const Architecture& model, Index longest);

  [[nodiscard]] KvCache make_cache(DType type, Index sequences, Index capacity) const;

  /// qkv: [tokens, heads.width()], y: [tokens, heads * head_size]. The tokens continue the cache, and are added to it.
  void attend(const Stage& stage, DeviceView vectors, DeviceView qkv, Run run, KvCache& cache, DeviceView y) const;

 private:
  void normalize_heads(const Stage& stage, DeviceView vectors, DeviceView qkv) const;
  [[nodiscard]] DeviceMatrix bias_by_distance(DeviceView table, Index length) const;

  Backend& backend_;
  const Architecture::Attention& description_;
  Architecture::Norm norm_;
  HeadLayout layout_;
  float scale_;
  DeviceMatrix rotary_;
  DeviceMatrix rotary_in_window_;
  DeviceMatrix key_bias_;
};

}  // namespace gptq
