#pragma once

#include "kernels/conformance/spot_check.h"
#include "kernels/core/backend.h"

namespace gptq {

/// Takes every call and computes nothing. Running the real algorithms on it tells, in milliseconds and with no
/// weights, exactly how much memory they need and how much arithmetic they do, so no formula can drift from them.
/// For a GPU, it also refuses a call whose sizes CUDA's libraries would not take.
class RehearsalBackend final : public Backend {
 public:
  /// With `calls`, it lists its operations there.
  explicit RehearsalBackend(DeviceTraits traits, conformance::CallList* calls = nullptr);

  /// The floating-point operations in matrix products so far.
  [[nodiscard]] double flops() const { return flops_; }
  [[nodiscard]] Index peak_host_bytes() const { return peak_host_bytes_; }
  /// Where a rehearsed matrix starts in the reserved block.
  static Index offset_of(DeviceView view);

  [[nodiscard]] std::string name() const override { return "rehearsal"; }
  [[nodiscard]] DeviceTraits own_traits() const override { return traits_; }

  /// The memory is counted but does not exist, so it may only be handed back to this back end.
  HostMatrix allocate_host(DType type, Index rows, Index cols) override;
  std::unique_ptr<Transfer> upload(HostView source, DeviceView target) override;
  /// Results that the host looks at are all ones, which pass every check on them.
  std::unique_ptr<Transfer> download(DeviceView source, HostView target) override;
  void synchronize() override {}
  void after_queued_work(const std::function<void()>& /*action*/) override {}

  void zero(DeviceView target) override;
  void copy(DeviceView source, DeviceView target) override;
  void transpose(DeviceView source, DeviceView order, DeviceView target) override;
  void blend(const Blend& terms) override;
  void add_column_squares(DeviceView x, DeviceView sums) override;
  void count_magnitudes(DeviceView x, DeviceView counts) override;
  void round_inputs(const InputRounding& rounding) override;
  void multiply(const Product& product) override;
  void multiply_thin(const ThinProduct& product) override;
  void accumulate_gram(DeviceView x, DeviceView h, Precision precision) override;
  void gather_rows(DeviceView table, DeviceView ids, DeviceView target) override;
  void add_rows(DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) override;
  void add_bias(DeviceView bias, DeviceView x) override;
  void normalize(const Normalization& norm, DeviceView x, DeviceView y) override;
  void activate(Activation function, DeviceView x, DeviceView factors, DeviceView y) override;
  void gather_columns(DeviceView source, DeviceView order, DeviceView target) override;
  void convolve(const Convolution& convolution) override;
  void recur(const RecurrenceBlock& block) override;
  void split_heads(DeviceView qkv, DeviceView rotary, const Heads& heads) override;
  void merge_heads(const Heads& heads, DeviceView y) override;
  void softmax(DeviceView x, float scale, const KeyMask& mask, DeviceView y) override;
  void sample(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) override;
  void score(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) override;
  void gather_block(const Reordering& matrix, Index row, Index col, DeviceView target) override;
  void factor_panel(DeviceView tile, DeviceView below) override;
  void choose_scales(const ScaleSearch& search) override;
  void choose_pruned(const Pruning& pruning) override;
  void sweep(const Sweep& block) override;
  void pack(DeviceView codes, int bits, DeviceView words) override;
  void dequantize(const DevicePacked& packed, Grid grid, DeviceView target) override;

 private:
  std::shared_ptr<std::byte> acquire(Index bytes) override;
  [[nodiscard]] bool is_gpu() const { return traits_.kind == DeviceKind::cuda; }
  template <Space S>
  void check_pitch(View<S> matrix) const;
  /// Adds a call to the list, unless its `result` is empty. `probe` takes the `arguments`.
  template <class... Arguments>
  void list(std::string_view operation, DeviceView result, std::initializer_list<Index> options, auto probe,
            const Arguments&... arguments);

  DeviceTraits traits_;
  conformance::CallList* calls_;
  double flops_ = 0;
  Index host_bytes_ = 0;
  Index peak_host_bytes_ = 0;
};

}  // namespace gptq
