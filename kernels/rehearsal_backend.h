#pragma once

#include <algorithm>
#include <functional>

#include "kernels/backend.h"

namespace gptq {

/// Takes every call and computes nothing. Running the real algorithms on it tells, in milliseconds and with no
/// weights, exactly how much memory they need and how much arithmetic they do, so no formula can drift from them.
class RehearsalBackend final : public Backend {
 public:
  explicit RehearsalBackend(DeviceTraits traits) : traits_(traits) { reserve(Index{1} << 60); }

  /// In matrix products so far.
  [[nodiscard]] double flops() const { return flops_; }
  [[nodiscard]] Index peak_host_bytes() const { return peak_host_bytes_; }

  [[nodiscard]] std::string name() const override { return "rehearsal"; }
  [[nodiscard]] DeviceTraits traits() const override { return traits_; }

  /// Counted, but not there: such memory may only be handed back to this back end.
  HostMatrix allocate_host(DType type, Index rows, Index cols) override {
    const Index bytes = rows * cols * size_of(type);
    host_bytes_ += bytes;
    peak_host_bytes_ = std::max(peak_host_bytes_, host_bytes_);
    return {{nowhere(), [this, bytes](std::byte*) { host_bytes_ -= bytes; }}, type, rows, cols};
  }

  std::unique_ptr<Transfer> upload(HostView /*source*/, DeviceView /*target*/) override {
    return std::make_unique<Transfer>();
  }
  /// Results that the host looks at are all ones, which pass every check on them.
  std::unique_ptr<Transfer> download(DeviceView /*source*/, HostView target) override {
    if (target.type == DType::f32 && std::less<>()(target.data, nowhere()))
      std::ranges::fill(target.span<float>(), 1.0F);
    return std::make_unique<Transfer>();
  }

  void multiply(const Product& product) override { count(2 * product.batch * product.c.size(), product.depth()); }
  void accumulate_gram(DeviceView x, DeviceView h, Precision /*precision*/) override { count(h.size(), x.rows); }

  // NOLINTBEGIN(readability-named-parameter)
  void synchronize() override {}
  void zero(DeviceView) override {}
  void copy(DeviceView, DeviceView) override {}
  void transpose(DeviceView, DeviceView, DeviceView) override {}
  void blend(const Blend&) override {}
  void add_column_squares(DeviceView, DeviceView) override {}
  void gather_rows(DeviceView, DeviceView, DeviceView) override {}
  void add_rows(DeviceView, DeviceView, DeviceView, DeviceView) override {}
  void add_bias(DeviceView, DeviceView) override {}
  void normalize(const Normalization&, DeviceView, DeviceView) override {}
  void activate(Activation, DeviceView, DeviceView) override {}
  void split_heads(DeviceView, DeviceView, const Heads&) override {}
  void merge_heads(const Heads&, DeviceView) override {}
  void softmax(DeviceView, float, const KeyMask&, DeviceView) override {}
  void sample(DeviceView, float, DeviceView, DeviceView) override {}
  void score(DeviceView, DeviceView, DeviceView, DeviceView) override {}
  void gather_block(const Reordering&, Index, Index, DeviceView) override {}
  void factor_panel(DeviceView, DeviceView) override {}
  void choose_scales(const ScaleSearch&) override {}
  void count_magnitudes(DeviceView, DeviceView) override {}
  void round_inputs(const InputRounding&) override {}
  void multiply_thin(const ThinProduct&) override {}
  void choose_pruned(const Pruning&) override {}
  void sweep(const Sweep&) override {}
  void pack(DeviceView, int, DeviceView) override {}
  void dequantize(const DevicePacked&, Grid, DeviceView) override {}
  // NOLINTEND(readability-named-parameter)

 private:
  /// Above every real address, so that touching rehearsed memory faults.
  static std::byte* nowhere() {
    return reinterpret_cast<std::byte*>(std::uintptr_t{1} << 62U);  // NOLINT(performance-no-int-to-ptr)
  }

  std::shared_ptr<std::byte> acquire(Index /*bytes*/) override {
    return {nowhere(), [](std::byte*) {}};
  }

  void count(Index flops_per_step, Index steps) {
    flops_ += static_cast<double>(flops_per_step) * static_cast<double>(steps);
  }

  DeviceTraits traits_;
  double flops_ = 0;
  Index host_bytes_ = 0;
  Index peak_host_bytes_ = 0;
};

}  // namespace gptq
