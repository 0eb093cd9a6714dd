#pragma once

#include <functional>

#include "worker/activations/weight_feed.h"

namespace gptq {

/// Texts for a model to write, each from its own start and with its own random numbers.
struct WritingJob {
  Architecture model;
  DType stored = DType::f32;
  Samples prompts;
  Index length = 0;  ///< Of every text, its prompt included.
  std::uint64_t seed = 0;
  float temperature = 1;
};

/// Collective: the texts of this rank's consecutive share of the prompts. The whole model is held on the device.
/// `on_progress` gets the fraction that is done.
Samples write_texts(Worker worker, const WritingJob& job, WeightFeed& feed,
                    const std::function<void(double)>& on_progress);

}  // namespace gptq
