#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kernels/core/arena.h"
#include "kernels/core/matrix.h"
#include "kernels/core/operations.h"

namespace gptq {

enum class DeviceKind : std::uint8_t { cpu, cuda };

/// What the algorithms need to know about a device. Nothing here depends on free memory, so results do not either.
struct DeviceTraits {
  DeviceKind kind = DeviceKind::cpu;
  bool fast_bf16 = false;
  bool fast_f16 = false;
  Index chunk_tokens = 0;     ///< Tokens that go through a stage together.
  Index query_tile = 0;       ///< Positions in a tile of attention scores.
  Index cached_elements = 0;  ///< The elements to take at once in work that passes over them several times.
  Index slab_elements = 0;    ///< Weights solved at once.

  /// The rows of a matrix in as few even slabs as that allows.
  [[nodiscard]] std::vector<Range> slabs(Index rows, Index cols) const {
    const Index count = ceil_div(rows * cols, slab_elements);
    std::vector<Range> parts(count);
    for (Index slab = 0; slab < count; ++slab) parts[slab] = share_of(rows, slab, count, kOutputPadding);
    return parts;
  }

  /// The rows of a matrix in slabs of about `cached_elements`.
  [[nodiscard]] std::vector<Range> cached_slabs(Index rows, Index cols) const {
    return pieces_of({0, rows}, round_up(ceil_div(cached_elements, cols), kOutputPadding));
  }

  /// A model's own type where the hardware multiplies it quickly, and otherwise f32: a model is never narrowed.
  [[nodiscard]] DType compute_type(DType stored) const {
    return (stored == DType::bf16 && fast_bf16) || (stored == DType::f16 && fast_f16) ? stored : DType::f32;
  }
};

inline constexpr Index kCudaChunkTokens = 4096;

/// Traits of a GPU with the given compute capability, such as 90. Planning needs them where there is no GPU.
/// The other sizes follow the chunk's, so that with a smaller one a tiny model crosses every boundary.
constexpr DeviceTraits cuda_traits(int capability, Index chunk_tokens = kCudaChunkTokens) {
  return {.kind = DeviceKind::cuda,
          .fast_bf16 = capability >= 80,
          .fast_f16 = true,
          .chunk_tokens = chunk_tokens,
          .query_tile = chunk_tokens / 16,
          .cached_elements = 4 * chunk_tokens * chunk_tokens,
          .slab_elements = 16 * chunk_tokens * chunk_tokens};
}

/// A copy between host and device. It starts after the work queued before it and runs beside later work.
/// Destroying it waits for its end, so a copy whose result is dropped is an ordinary blocking one.
class Transfer {
 public:
  virtual ~Transfer() = default;
  /// Work queued from now on waits for the copy. The host does not.
  virtual void precede_later_work() {}
};

/// One device. Operations are queued in order and may return before they finish. They accept empty matrices.
/// "Float" below means f32, f16 or bf16; arithmetic is fp32 whatever the type. One thread at a time may call.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] DeviceTraits traits() const {
    DeviceTraits traits = own_traits();
    traits.fast_bf16 = traits.fast_bf16 && uses_bf16_;
    return traits;
  }
  /// Makes the device compute without bfloat16, because another rank lacks it and all must use one type.
  void forgo_bf16() { uses_bf16_ = false; }
  /// The device's queue, for libraries that add work to it: a cudaStream_t, or null on the CPU.
  [[nodiscard]] virtual void* queue() const { return nullptr; }
  /// Memory the device could still give, where it has memory of its own.
  [[nodiscard]] virtual std::optional<Index> free_memory() const { return std::nullopt; }

  /// Takes the one block from which every DeviceMatrix comes, in place of the last. No matrix may be alive.
  void reserve(Index bytes);
  /// A contiguous matrix that is not initialized. It costs no call to the device, and may be dropped while work on it
  /// is still queued.
  DeviceMatrix allocate(DType type, Index rows, Index cols);
  /// Like `allocate`, for an operand of products. It need not be contiguous: on a CPU, rows that are a multiple of 1
  /// KiB apart fall into the same cache sets, which halves the speed of a thin product.
  DeviceMatrix allocate_operand(DType type, Index rows, Index cols);
  /// The whole block, as one row of bytes.
  DeviceMatrix allocate_all();
  /// A new matrix with the same type, shape and contents.
  DeviceMatrix copy_of(HostView source);
  /// A contiguous f32 matrix's values.
  std::vector<float> values_of(DeviceView source);
  [[nodiscard]] Index peak_bytes() const { return arena_.peak(); }

  /// Host memory that transfers reach at full speed. Slow to get: keep it.
  virtual HostMatrix allocate_host(DType type, Index rows, Index cols) { return host_matrix(type, rows, cols); }

  /// Both sides have the same type and shape.
  virtual std::unique_ptr<Transfer> upload(HostView source, DeviceView target) = 0;
  virtual std::unique_ptr<Transfer> download(DeviceView source, HostView target) = 0;
  /// Waits for everything queued.
  virtual void synchronize() = 0;
  /// Queues an action, which may run on another thread and must not call the back end.
  virtual void after_queued_work(const std::function<void()>& action) { action(); }

  virtual void zero(DeviceView target) = 0;
  /// Both sides have the same shape, and either the same type or two float types. Rounds to nearest.
  virtual void copy(DeviceView source, DeviceView target) = 0;
  /// target[j][n] = source[n][order[j]], and zero where `target` is wider. Both float. order: i32 [1, j], or none.
  virtual void transpose(DeviceView source, DeviceView order, DeviceView target) = 0;
  virtual void blend(const Blend& terms) = 0;
  /// Adds the sum of the squares of each column of the float matrix x to `sums`, f32 [1, x.cols].
  virtual void add_column_squares(DeviceView x, DeviceView sums) = 0;
  /// Counts each column of the float matrix x into its row of `counts`, f32 [x.cols, kMagnitudeBins].
  virtual void count_magnitudes(DeviceView x, DeviceView counts) = 0;
  virtual void round_inputs(const InputRounding& rounding) = 0;
  virtual void multiply(const Product& product) = 0;
  virtual void multiply_thin(const ThinProduct& product) = 0;
  /// h += xᵀx on and above the diagonal; what is left below it is unspecified. x: float [tokens, n], h: f32 [n, n].
  /// The sum is unscaled, so that ranks with different token counts can simply add theirs.
  virtual void accumulate_gram(DeviceView x, DeviceView h, Precision precision) = 0;

  /// Row i of `target` becomes row ids[i] of `table`. Both float; ids: i32 [1, target.rows].
  virtual void gather_rows(DeviceView table, DeviceView ids, DeviceView target) = 0;
  /// Column j of `target` becomes column order[j] of `source`, or zero if that is negative. Both float.
  /// order: i32 [1, target.cols].
  virtual void gather_columns(DeviceView source, DeviceView order, DeviceView target) = 0;
  /// Adds row i of `source`, times shares[i], to row ids[i] of `target`. All are f32 but the ids, which all differ.
  virtual void add_rows(DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) = 0;
  /// Adds bias, f32 [1, width], to every row of the float matrix x.
  virtual void add_bias(DeviceView bias, DeviceView x) = 0;
  /// Both float, and y may be x.
  virtual void normalize(const Normalization& norm, DeviceView x, DeviceView y) = 0;
  /// y = f(x), times `factors` unless there are none. All are float and of one shape, and y may be either.
  virtual void activate(Activation function, DeviceView x, DeviceView factors, DeviceView y) = 0;
  virtual void convolve(const Convolution& convolution) = 0;
  virtual void recur(const RecurrenceBlock& block) = 0;
  /// Distributes qkv, [sequences * length, layout.width()], over `heads`. Unless `rotary` is empty, it turns queries
  /// and keys, pairing element i < n with i + n. rotary: f32 [positions, 2n], cosines then sines.
  virtual void split_heads(DeviceView qkv, DeviceView rotary, const Heads& heads) = 0;
  /// The reverse of `split_heads`, for the queries alone: y is [sequences * length, heads * head_size], of their type.
  virtual void merge_heads(const Heads& heads, DeviceView y) = 0;
  /// Each row of y becomes softmax(scale * (x + bias)) over its visible keys and zero beyond. x: f32, y: float.
  virtual void softmax(DeviceView x, float scale, const KeyMask& mask, DeviceView y) = 0;
  /// For each row of f32 logits, the first token at which the running sum of softmax(scale * logits) passes that row's
  /// number in [0, 1). uniforms: f32 [1, rows], tokens: i32 [1, rows].
  virtual void sample(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) = 0;
  /// For each row of f32 logits: the loss of its target, the reference's loss and KL(reference ‖ logits), in nats, and
  /// 1 if both favour the same token. With no reference, the logits are their own.
  /// targets: i32 [1, rows], scores: f32 [rows, kScoreColumns].
  virtual void score(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) = 0;

  /// Fills the f32 `target` with the block of `matrix` whose first entry is (row, col).
  virtual void gather_block(const Reordering& matrix, Index row, Index col, DeviceView target) = 0;
  /// `tile` becomes the Cholesky factor L of its lower triangle, and `below` becomes below · L⁻ᵀ. Both f32.
  /// A tile that is not positive definite gets a NaN on its diagonal, so nothing has to wait for a verdict.
  virtual void factor_panel(DeviceView tile, DeviceView below) = 0;
  virtual void choose_scales(const ScaleSearch& search) = 0;
  virtual void choose_pruned(const Pruning& pruning) = 0;
  virtual void sweep(const Sweep& block) = 0;
  /// codes: u8 [inputs, outputs], words: as in Packed.
  virtual void pack(DeviceView codes, int bits, DeviceView words) = 0;
  /// target: float [inputs, outputs].
  virtual void dequantize(const DevicePacked& packed, Grid grid, DeviceView target) = 0;

 protected:
  [[nodiscard]] virtual DeviceTraits own_traits() const = 0;
  /// A block of device memory, aligned to Arena::kAlignment.
  virtual std::shared_ptr<std::byte> acquire(Index bytes) = 0;

 private:
  /// Tells AddressSanitizer which bytes may be touched, in order with the queued work.
  void set_in_use(Index offset, Index bytes, bool in_use);

  std::shared_ptr<std::byte> block_;
  Index reserved_ = 0;
  bool uses_bf16_ = true;
  Arena arena_;
};

}  // namespace gptq
