// The operations of recurrent mixers, against their definitions token by token.

#include <cmath>

#include "kernels/conformance/reference.h"
#include "kernels/core/recurrence.h"

namespace gptq::conformance {
namespace {

void check_convolve(Backend& backend, Index channels) {
  constexpr Index kTaps = 4;
  Fixture fixture(backend);
  const Dense weights = fixture.normal(kTaps, channels);
  const Dense bias = fixture.normal(1, channels);
  for (const DType type : fixture.compute_types()) {
    for (const Index length : {1, 5}) {
      const Dense x = fixture.normal(2 * length, channels, type);
      const Dense history = fixture.normal(2 * (kTaps - 1), channels, type);
      const DeviceView y = fixture.blank(2 * length, channels);
      backend.convolve({length, fixture.put(x, type, 8), fixture.put(history, type), fixture.put(weights),
                        length > 1 ? fixture.put(bias) : DeviceView{}, y});
      const Dense wanted(2 * length, channels, [&](Index row, Index channel) {
        const double sum = (length > 1 ? bias(0, channel) : 0) + sum_over(kTaps, [&](Index tap) {
                             const Index position = row % length + tap - (kTaps - 1);
                             return weights(tap, channel) *
                                    (position < 0 ? history((row / length + 1) * (kTaps - 1) + position, channel)
                                                  : x(row / length * length + position, channel));
                           });
        return sum / (1 + std::exp(-sum));
      });
      fixture.expect(y, wanted, 1e-5, "convolution");
    }
  }
}

/// Two sequences, with four heads on two key heads.
void check_recurrence_of(Backend& backend, Index length, Index value_size, bool has_delta) {
  constexpr Index kHeads = 4;
  constexpr Index kKeySize = 12;
  Fixture fixture(backend);
  const Dense queries_and_keys = fixture.normal(2 * length, 4 * kKeySize, DType::f32, 0.25);
  const Dense values = fixture.normal(2 * length, kHeads * value_size);
  const Dense steps = fixture.normal(2 * length, kHeads);
  const Dense strengths = fixture.normal(2 * length, kHeads);
  Dense constants = fixture.normal(kHeadConstants, kHeads, DType::f32, 0.5);
  for (Index head = 0; head < kHeads; ++head) constants(kLogRate, head) = 2 * static_cast<double>(head) - 4;
  Dense states = fixture.normal(2 * kHeads * kKeySize, value_size);
  const Recurrence call{2,
                        length,
                        0.5F,
                        fixture.put(queries_and_keys),
                        !has_delta,
                        fixture.put(values, DType::f32, 3),
                        fixture.put(steps, DType::f32, 1),
                        has_delta ? fixture.put(strengths) : DeviceView{},
                        fixture.put(constants),
                        fixture.blank(values.rows, values.cols),
                        fixture.put(states)};
  recur_in_blocks(backend, call);

  const Dense wanted(values.rows, values.cols, [&](Index token, Index channel) {
    const Index head = channel / value_size;
    const auto state = [&](Index k) -> double& {
      return states((token / length * kHeads + head) * kKeySize + k, channel % value_size);
    };
    const auto element = [&](bool is_key, Index k) {
      return queries_and_keys(token, ((is_key == has_delta ? 2 : 0) + head / 2) * kKeySize + k);
    };
    const auto recall = [&](bool by_key) {
      return sum_over(kKeySize, [&](Index k) { return state(k) * element(by_key, k); });
    };
    const double step = std::log1p(std::exp(steps(token, head) + constants(kStepBias, head)));
    for (Index k = 0; k < kKeySize; ++k) state(k) *= std::exp(-step * std::exp(constants(kLogRate, head)));
    const double value = values(token, channel);
    const double written = has_delta ? (value - recall(true)) / (1 + std::exp(-strengths(token, head))) : step * value;
    for (Index k = 0; k < kKeySize; ++k) state(k) += element(true, k) * written;
    return 0.5 * recall(false) + constants(kSkip, head) * value;
  });
  constexpr double kOfTf32 = 1e-2;
  fixture.expect(call.y, wanted, kOfTf32, "a recurrence's outputs");
  fixture.expect(call.states, states, kOfTf32, "a recurrence's last states");
}

void check_recurrence(Backend& backend) {
  for (const bool has_delta : {false, true}) {
    check_recurrence_of(backend, 1, 16, has_delta);
    check_recurrence_of(backend, kRecurrenceBlock + 5, 131, has_delta);
    check_recurrence_of(backend, 2 * kRecurrenceBlock, 5, has_delta);
  }
}

}  // namespace

std::vector<Check> recurrence_checks() {
  return {{"convolve", on_both_widths<check_convolve>}, {"recur", check_recurrence}};
}

}  // namespace gptq::conformance
