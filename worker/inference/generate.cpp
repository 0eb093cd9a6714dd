#include "worker/inference/generate.h"

#include <cmath>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"

namespace gptq {
namespace {

constexpr Index kPromptTokensAtOnce = 64;

/// Rules out all but the likeliest tokens that hold `top_p` of the probability.
void keep_nucleus(std::vector<float>& logits, Sampling sampling) {
  const float largest = std::ranges::max(logits);
  const auto weight = [&](float logit) { return std::exp((logit - largest) / sampling.temperature); };
  double left = 0;
  for (const float logit : logits) left += sampling.top_p * weight(logit);
  std::vector<float> heap = logits;
  std::ranges::make_heap(heap);
  float least = largest;
  for (; left > 0 && !heap.empty(); heap.pop_back()) {
    std::ranges::pop_heap(heap);
    least = heap.back();
    left -= weight(least);
  }
  std::ranges::replace_if(logits, [&](float logit) { return logit < least; }, -INFINITY);
}

}  // namespace

Generator::Generator(Backend& backend, Decoder& decoder, const Tokens& prompt, Sampling sampling)
    : backend_(backend), decoder_(decoder), sampling_(sampling), random_(sampling.seed) {
  decoder.start(1);
  for (const Range piece : pieces_of({0, std::ssize(prompt)}, kPromptTokensAtOnce)) {
    logits_ = {};
    logits_ = decoder.step({prompt.begin() + piece.begin, prompt.begin() + piece.end});
  }
}

Token Generator::next() {
  if (!unread_.empty()) {
    logits_ = {};
    logits_ = decoder_.step(unread_);
  }
  std::vector<float> logits = backend_.values_of(logits_);
  if (!all_finite(view_of(logits))) throw Error("the model's logits are infinite or NaN");
  unread_ = {sampling_.temperature > 0 ? draw(std::move(logits))
                                       : static_cast<Token>(std::ranges::max_element(logits) - logits.begin())};
  return unread_.front();
}

Token Generator::draw(std::vector<float> logits) {
  if (sampling_.top_p < 1) keep_nucleus(logits, sampling_);
  const std::vector<float> uniform{uniform_of(random_())};
  Tokens drawn(1);
  const DeviceMatrix id = backend_.allocate(DType::i32, 1, 1);
  backend_.sample(backend_.copy_of(view_of(logits)), static_cast<float>(1 / sampling_.temperature),
                  backend_.copy_of(view_of(uniform)), id);
  backend_.download(id, view_of(drawn));
  // Rounding can carry a draw past the last token that has any probability.
  while (std::isinf(logits[drawn[0]])) --drawn[0];
  return drawn[0];
}

void Generator::score(Scores& scores) const {
  const DeviceMatrix row = backend_.allocate(DType::f32, 1, kScoreColumns);
  backend_.score(logits_, {}, backend_.copy_of(view_of(unread_)), row);
  scores.add_position(backend_.values_of(row).data(), true);
}

}  // namespace gptq
