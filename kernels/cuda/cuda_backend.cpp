#include "kernels/cuda/check.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/libraries.h"
#include "kernels/error.h"
#include "kernels/gpus.h"

namespace gptq {
namespace {

using cuda::check;
using Stream = std::shared_ptr<CUstream_st>;
using Event = std::shared_ptr<CUevent_st>;

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, cudaStreamDestroy};
}

/// Happens once everything now queued on `stream` is done.
Event mark(cudaStream_t stream) {
  cudaEvent_t created = nullptr;
  check(cudaEventCreateWithFlags(&created, cudaEventDisableTiming), "create an event");
  Event event(created, cudaEventDestroy);
  check(cudaEventRecord(created, stream), "record an event");
  return event;
}

template <Space From, Space To>
void queue_copy(View<From> source, View<To> target, cudaStream_t stream) {
  if (source.empty()) return;
  check(source.contiguous() && target.contiguous()
            ? cudaMemcpyAsync(target.data, source.data, source.bytes(), cudaMemcpyDefault, stream)
            : cudaMemcpy2DAsync(target.data, target.stride_bytes(), source.data, source.stride_bytes(),
                                source.row_bytes(), source.rows, cudaMemcpyDefault, stream),
        "copy memory");
}

class CudaTransfer final : public Transfer {
 public:
  template <Space From, Space To>
  CudaTransfer(View<From> source, View<To> target, cudaStream_t copies, cudaStream_t work) : work_(work) {
    check(cudaStreamWaitEvent(copies, mark(work).get(), 0), "order a copy");
    queue_copy(source, target, copies);
    done_ = mark(copies);
  }
  // An error here is sticky, so the next checked call reports it.
  ~CudaTransfer() override { cudaEventSynchronize(done_.get()); }

  void precede_later_work() override { check(cudaStreamWaitEvent(work_, done_.get(), 0), "order a copy"); }

 private:
  cudaStream_t work_;
  Event done_;
};

cudaDeviceProp select_device(int number) {
  check(cudaSetDevice(number), "open the GPU");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, number), "describe the GPU");
  if (properties.major * 10 + properties.minor < GPTQ_OLDEST_GPU) {
    throw Error("{} has compute capability {}.{}, and this build needs sm_{} or newer", properties.name,
                properties.major, properties.minor, GPTQ_OLDEST_GPU);
  }
  return properties;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int number) : device_(select_device(number)), libraries_(work()) {}

  [[nodiscard]] std::string name() const override {
    return fmt::format("{} (sm_{}{})", device_.name, device_.major, device_.minor);
  }
  [[nodiscard]] DeviceTraits traits() const override { return cuda_traits(device_.major * 10 + device_.minor); }
  [[nodiscard]] void* queue() const override { return work(); }

  [[nodiscard]] std::optional<Index> free_memory() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure free memory");
    return free;
  }

  HostMatrix allocate_host(DType type, Index rows, Index cols) override {
    void* block = nullptr;
    if (rows * cols > 0)
      check(cudaHostAlloc(&block, rows * cols * size_of(type), cudaHostAllocDefault), "pin host memory");
    return {{static_cast<std::byte*>(block), cudaFreeHost}, type, rows, cols};
  }

  std::unique_ptr<Transfer> upload(HostView source, DeviceView target) override {
    return std::make_unique<CudaTransfer>(source, target, uploads_.get(), work());
  }
  std::unique_ptr<Transfer> download(DeviceView source, HostView target) override {
    return std::make_unique<CudaTransfer>(source, target, downloads_.get(), work());
  }
  void synchronize() override { check(cudaStreamSynchronize(work()), "finish its work"); }

  void zero(DeviceView target) override {
    if (target.empty()) return;
    check(cudaMemset2DAsync(target.data, target.stride_bytes(), 0, target.row_bytes(), target.rows, work()),
          "clear memory");
  }
  void copy(DeviceView source, DeviceView target) override {
    if (source.type == target.type) return queue_copy(source, target, work());
    cuda::convert(work(), source, target);
  }
  void transpose(DeviceView source, DeviceView order, DeviceView target) override {
    cuda::transpose(work(), source, order, target);
  }
  void blend(const Blend& blend) override { cuda::blend(work(), blend); }
  void add_column_squares(DeviceView x, DeviceView sums) override { cuda::add_column_squares(work(), x, sums); }
  void count_magnitudes(DeviceView x, DeviceView counts) override { cuda::count_magnitudes(work(), x, counts); }
  void round_inputs(const InputRounding& rounding) override { cuda::round_inputs(work(), rounding); }
  void multiply_thin(const ThinProduct& product) override { cuda::multiply_thin(work(), product); }
  void multiply(const Product& product) override { libraries_.multiply(product); }
  void accumulate_gram(DeviceView x, DeviceView h, Precision precision) override {
    libraries_.accumulate_gram(x, h, precision);
  }

  void gather_rows(DeviceView table, DeviceView ids, DeviceView target) override {
    cuda::gather_rows(work(), table, ids, target);
  }
  void add_rows(DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) override {
    cuda::add_rows(work(), source, ids, shares, target);
  }
  void add_bias(DeviceView bias, DeviceView x) override { cuda::add_bias(work(), bias, x); }
  void normalize(const Normalization& norm, DeviceView x, DeviceView y) override {
    cuda::normalize(work(), norm, x, y);
  }
  void activate(Activation function, DeviceView x, DeviceView y) override { cuda::activate(work(), function, x, y); }
  void split_heads(DeviceView qkv, DeviceView rotary, const Heads& heads) override {
    cuda::split_heads(work(), qkv, rotary, heads);
  }
  void merge_heads(const Heads& heads, DeviceView y) override { cuda::merge_heads(work(), heads, y); }
  void softmax(DeviceView x, float scale, const KeyMask& mask, DeviceView y) override {
    cuda::softmax(work(), x, scale, mask, y);
  }
  void sample(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) override {
    cuda::sample(work(), logits, scale, uniforms, tokens);
  }
  void score(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) override {
    cuda::score(work(), logits, reference, targets, scores);
  }

  void gather_block(const Reordering& matrix, Index row, Index col, DeviceView target) override {
    cuda::gather_block(work(), matrix, row, col, target);
  }
  void factor_panel(DeviceView tile, DeviceView below) override { libraries_.factor_panel(tile, below); }
  void choose_scales(const ScaleSearch& search) override { cuda::choose_scales(work(), search); }
  void choose_pruned(const Pruning& pruning) override { cuda::choose_pruned(work(), pruning); }
  void sweep(const Sweep& block) override { cuda::sweep(work(), block); }
  void pack(DeviceView codes, int bits, DeviceView words) override { cuda::pack(work(), codes, bits, words); }
  void dequantize(const DevicePacked& packed, Grid grid, DeviceView target) override {
    cuda::dequantize(work(), packed, grid, target);
  }

 private:
  std::shared_ptr<std::byte> acquire(Index bytes) override { return cuda::device_memory(bytes); }
  [[nodiscard]] cudaStream_t work() const { return work_.get(); }

  cudaDeviceProp device_;
  Stream work_ = make_stream();
  Stream uploads_ = make_stream();  // one for each direction, as the link carries both at once
  Stream downloads_ = make_stream();
  cuda::Libraries libraries_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Backend* gptq_make_cuda_backend(int number) {
  return new CudaBackend(number);
}

}  // namespace gptq
