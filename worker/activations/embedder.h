#pragma once

#include "worker/activations/weight_feed.h"

namespace gptq {

/// Turns tokens into the first layer's input.
class Embedder {
 public:
  /// Collective. Gets ready for the sorted `tokens`, at positions below `longest`. Only their rows are read and sent,
  /// since a whole embedding can be larger than a layer.
  Embedder(Worker worker, WeightFeed& feed, const Architecture& model, DType stored, const Tokens& tokens,
           Index longest, const std::optional<Rotation>& rotation);

  /// Replaces the rows that are held with those of `tokens`. Only for a lone rank and a model that is not rotated.
  void fetch_rows(WeightFeed& feed, Tokens tokens);

  /// whole_rows: f32 [tokens, residual_width()]. Each sequence of the `runs` starts at `first_position`.
  void embed(const Tokens& tokens, std::span<const Run> runs, Index first_position, DeviceView whole_rows) const;

 private:
  void make_layer_inputs(DeviceView rows, DeviceView embedded, DeviceView target) const;

  Backend& backend_;
  const Architecture& model_;
  Tokens row_of_;
  DeviceMatrix table_;
  DeviceMatrix positions_;
  DeviceMatrix layer_table_;
  DeviceMatrix vectors_;
};

}  // namespace gptq
