#include "kernels/core/error.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/gpus.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/libraries.h"
#include "kernels/cuda/limits.h"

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
  cuda::check_pitch(source.rows, source.row_bytes(), source.stride_bytes());
  cuda::check_pitch(target.rows, target.row_bytes(), target.stride_bytes());
  check(source.contiguous() && target.contiguous()
            ? cudaMemcpyAsync(target.data, source.data, source.bytes(), cudaMemcpyDefault, stream)
            : cudaMemcpy2DAsync(target.data, target.stride_bytes(), source.data, source.stride_bytes(),
                                source.row_bytes(), source.rows, cudaMemcpyDefault, stream),
        "copy memory");
}

/// A stream, for the length of one expression. Any call that queues work blocks once the queue is full, so the watchdog
/// is told of each.
class StreamInUse {
 public:
  StreamInUse(cudaStream_t stream, Activity& activity) : stream_(stream), wait_(Awaited::device, activity) {}
  operator cudaStream_t() const { return stream_; }  // NOLINT(google-explicit-constructor)

 private:
  cudaStream_t stream_;
  Wait wait_;
};

class CudaTransfer final : public Transfer {
 public:
  template <Space From, Space To>
  CudaTransfer(View<From> source, View<To> target, cudaStream_t copies, cudaStream_t work, Activity& activity)
      : work_(work), activity_(activity) {
    check(cudaStreamWaitEvent(copies, mark(work).get(), 0), "order a copy");
    queue_copy(source, target, copies);
    done_ = mark(copies);
  }
  // An error here is sticky, so the next checked call reports it.
  ~CudaTransfer() override {
    const Wait wait(Awaited::device, activity_);
    cudaEventSynchronize(done_.get());
  }

  void precede_later_work() override {
    check(cudaStreamWaitEvent(StreamInUse(work_, activity_), done_.get(), 0), "order work after a copy");
  }

 private:
  cudaStream_t work_;
  Activity& activity_;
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
  CudaBackend(int number, Activity& activity)
      : activity_(activity), device_(select_device(number)), libraries_(work_.get()) {}

  [[nodiscard]] std::string name() const override {
    return fmt::format("{} (sm_{}{})", device_.name, device_.major, device_.minor);
  }
  [[nodiscard]] DeviceTraits own_traits() const override {
    return cuda_traits(device_.major * 10 + device_.minor, GPTQ_CHUNK_TOKENS);
  }
  [[nodiscard]] void* queue() const override { return work_.get(); }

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
    const auto unpin = [&activity = activity_](std::byte* start) {
      const Wait wait(Awaited::device, activity);  // the driver first lets all queued work end
      cudaFreeHost(start);
    };
    return {{static_cast<std::byte*>(block), unpin}, type, rows, cols};
  }

  std::unique_ptr<Transfer> upload(HostView source, DeviceView target) override {
    return std::make_unique<CudaTransfer>(source, target, uploads_.get(), work(), activity_);
  }
  std::unique_ptr<Transfer> download(DeviceView source, HostView target) override {
    return std::make_unique<CudaTransfer>(source, target, downloads_.get(), work(), activity_);
  }
  void synchronize() override { check(cudaStreamSynchronize(work()), "finish its work"); }
  void after_queued_work(const std::function<void()>& action) override {
    using Action = std::function<void()>;
    const auto run_once = [](void* queued) { (*std::unique_ptr<Action>(static_cast<Action*>(queued)))(); };
    check(cudaLaunchHostFunc(work(), run_once, new Action(action)), "queue a callback");
  }

  void zero(DeviceView target) override { cuda::clear(work(), target); }
  void copy(DeviceView source, DeviceView target) override {
    if (source.type != target.type) return cuda::convert(work(), source, target);
    if (source.contiguous() && target.contiguous()) return queue_copy(source, target, work());
    cuda::copy(work(), source, target);  // within a device, CUDA's 2D copy may refuse a pitch that it did not choose
  }
  void transpose(DeviceView source, DeviceView order, DeviceView target) override {
    cuda::transpose(work(), source, order, target);
  }
  void blend(const Blend& terms) override { cuda::blend(work(), terms); }
  void add_column_squares(DeviceView x, DeviceView sums) override { cuda::add_column_squares(work(), x, sums); }
  void count_magnitudes(DeviceView x, DeviceView counts) override { cuda::count_magnitudes(work(), x, counts); }
  void round_inputs(const InputRounding& rounding) override { cuda::round_inputs(work(), rounding); }
  void multiply_thin(const ThinProduct& product) override { cuda::multiply_thin(work(), product); }
  void multiply(const Product& product) override {
    const Wait wait(Awaited::device, activity_);
    libraries_.multiply(product);
  }
  void accumulate_gram(DeviceView x, DeviceView h, Precision precision) override {
    const Wait wait(Awaited::device, activity_);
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
  void activate(Activation function, DeviceView x, DeviceView factors, DeviceView y) override {
    cuda::activate(work(), function, x, factors, y);
  }
  void gather_columns(DeviceView source, DeviceView order, DeviceView target) override {
    cuda::gather_columns(work(), source, order, target);
  }
  void convolve(const Convolution& convolution) override { cuda::convolve(work(), convolution); }
  void recur(const RecurrenceBlock& block) override { cuda::recur(work(), block); }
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
  void factor_panel(DeviceView tile, DeviceView below) override {
    const Wait wait(Awaited::device, activity_);
    libraries_.factor_panel(tile, below);
  }
  void choose_scales(const ScaleSearch& search) override { cuda::choose_scales(work(), search); }
  void choose_pruned(const Pruning& pruning) override { cuda::choose_pruned(work(), pruning); }
  void sweep(const Sweep& block) override { cuda::sweep(work(), block); }
  void pack(DeviceView codes, int bits, DeviceView words) override { cuda::pack(work(), codes, bits, words); }
  void dequantize(const DevicePacked& packed, Grid grid, DeviceView target) override {
    cuda::dequantize(work(), packed, grid, target);
  }

 private:
  std::shared_ptr<std::byte> acquire(Index bytes) override { return cuda::device_memory(bytes); }
  [[nodiscard]] StreamInUse work() const { return {work_.get(), activity_}; }

  Activity& activity_;
  cudaDeviceProp device_;
  Stream work_ = make_stream();
  Stream uploads_ = make_stream();  // one for each direction, as the link carries both at once
  Stream downloads_ = make_stream();
  cuda::Libraries libraries_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Backend* gptq_make_cuda_backend(int number, Activity& activity) {
  return new CudaBackend(number, activity);
}

}  // namespace gptq
