#include "coordinator/plan/machine_rates.h"

#include <random>

#include "worker/ranks/phases.h"

namespace gptq {
namespace {

double quickest_time(Backend& backend, const std::function<void()>& work) {
  double quickest = INFINITY;
  for (int round = 0; round < 5; ++round) {
    const double before = seconds_now();
    work();
    backend.synchronize();
    quickest = std::min(quickest, seconds_now() - before);
  }
  return quickest;
}

/// The seconds that one product of two square matrices takes.
double time_product(Backend& backend, DType type, Precision precision, Index side) {
  // Not zeros, on which a GPU runs faster.
  std::vector<float> noise(side * side);
  std::ranges::generate(noise, [random = std::minstd_rand(side)]() mutable {
    return std::uniform_real_distribution<float>(-1, 1)(random);
  });
  backend.reserve(2 * side * side * size_of(DType::f32));
  const DeviceMatrix result = backend.copy_of(view_of(noise).reshaped(side, side));
  const DeviceMatrix operand = backend.allocate(type, side, side);
  backend.copy(result, operand);

  return quickest_time(backend,
                       [&] { backend.multiply({.a = operand, .b = operand, .c = result, .precision = precision}); });
}

/// The squares grow until they keep the device busy.
double measure_rate(Backend& backend, DType type, Precision precision) {
  constexpr double kBusySeconds = 0.01;
  constexpr Index kLargestSide = 7680;
  double best = 0;
  double seconds = 0;
  for (Index side = 240; side <= kLargestSide && seconds < kBusySeconds; side *= 2) {
    seconds = time_product(backend, type, precision, side);
    best = std::max(best, 2 * std::pow(side, 3) / seconds);
  }
  backend.reserve(0);
  return best;
}

}  // namespace

MachineRates measure_rates(Backend& backend, DType compute) {
  return {measure_rate(backend, compute, Precision::int16), measure_rate(backend, DType::f32, Precision::exact)};
}

double measure_bandwidth(Backend& backend) {
  constexpr Index kSide = 8192;
  const Index rows = backend.traits().kind == DeviceKind::cpu ? 2 * kSide : 8 * kSide;
  backend.reserve((rows + 32) * kSide * size_of(DType::f32));
  const DeviceMatrix block = backend.allocate(DType::f32, rows, kSide);
  const DeviceMatrix x = backend.allocate(DType::f32, 1, kSide);
  const DeviceMatrix y = backend.allocate(DType::f32, 1, rows);
  backend.zero(block);
  backend.zero(x);
  return static_cast<double>(block.bytes()) /
         quickest_time(backend, [&] { backend.multiply_thin({.x = x, .dense = block, .y = y}); });
}

}  // namespace gptq
