#pragma once

#include <map>

#include "model/description/stage_tensors.h"
#include "model/forward/run.h"

namespace gptq {

/// What a recurrent mixer remembers of a batch of sequences that grow together.
struct RecurrentCache {
  DeviceMatrix history;  ///< As in Convolution.
  DeviceMatrix states;   ///< As in RecurrenceBlock.
};

/// Runs a model's recurrent mixers: their convolutions, norms and gates around the recurrence.
class RecurrentPass {
 public:
  /// `model` must outlive it.
  RecurrentPass(Backend& backend, const Architecture& model);

  [[nodiscard]] RecurrentCache make_cache(const Stage& stage, DType type, Index sequences) const;

  /// `product` is that of the stage's linears, and `float_product`, in f32, that of its float ones. The tokens continue
  /// the cache.
  void recur(const Stage& stage, DeviceView vectors, DeviceView product, DeviceView float_product, Run run,
             RecurrentCache& cache, DeviceView y) const;

 private:
  /// Where each column of a plainly ordered product is, for a mixer whose outputs are grouped by key head.
  struct Orders {
    DeviceMatrix of_product;
    DeviceMatrix of_float_product;
  };

  [[nodiscard]] DeviceMatrix gathered(DeviceView source, DeviceView order) const;
  /// Adds the last rows of x to the history.
  void remember(DeviceView x, Run run, DeviceView history) const;
  void finish(const Stage& stage, DeviceView vectors, DeviceView outputs, DeviceView gates, DeviceView y) const;

  Backend& backend_;
  const Architecture& model_;
  std::map<const Recurrent*, Orders> orders_;
};

}  // namespace gptq
