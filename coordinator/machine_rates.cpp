#include "coordinator/machine_rates.h"

#include <random>

#include "worker/phases.h"

namespace gptq {
namespace {

double measure_rate(Backend& backend, DType type, bool exact, Index side) {
  constexpr double kSeconds = 0.25;
  // Not zeros, on which a GPU runs faster.
  std::vector<float> noise(side * side);
  std::ranges::generate(noise, [random = std::minstd_rand(side)]() mutable {
    return std::uniform_real_distribution<float>(-1, 1)(random);
  });
  const DeviceMatrix result = backend.copy_of(view_of(noise).reshaped(side, side));
  const DeviceMatrix operand = backend.allocate(type, side, side);
  backend.copy(result, operand);

  double quickest = INFINITY;
  const double start = seconds_now();
  for (int round = 0; round < 3 || seconds_now() - start < kSeconds; ++round) {
    const double before = seconds_now();
    backend.multiply({.a = operand, .b = operand, .c = result, .exact = exact});
    backend.synchronize();
    quickest = std::min(quickest, seconds_now() - before);
  }
  return 2 * std::pow(side, 3) / quickest;
}

}  // namespace

MachineRates measure_rates(Backend& backend, DType compute) {
  const Index side = backend.traits().kind == DeviceKind::cpu ? 1920 : 6144;
  backend.reserve(2 * side * side * size_of(DType::f32));
  const MachineRates rates{measure_rate(backend, compute, false, side), measure_rate(backend, DType::f32, true, side)};
  backend.reserve(0);
  return rates;
}

}  // namespace gptq
