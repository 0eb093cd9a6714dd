#include "kernels/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <cstring>

#include "kernels/core/error.h"
#include "kernels/core/guards.h"
#include "kernels/core/host_math.h"
#include "kernels/cpu/panel.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/products.h"
#include "kernels/cpu/simd.h"

namespace gptq {
namespace {

using cpu::parallel_for;
using cpu::parallel_rows;

HostView on_host(DeviceView view) {
  return {view.data, view.type, view.rows, view.cols, view.stride};
}

void convert_in_parallel(HostView source, HostView target) {
  parallel_rows(source.rows, source.cols,
                [&](Index row) { convert(source.row_block({row, row + 1}), target.row_block({row, row + 1})); });
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) { omp_set_num_threads(threads); }

  [[nodiscard]] std::string name() const override {
    const std::string_view target = rows_.instruction_set;
    return fmt::format("CPU ({} thread{}, {}{})", threads_, threads_ == 1 ? "" : "s",
                       target.starts_with("AVX3") ? "AVX-512" : target, cpu::has_bf16_products() ? ", bf16" : "");
  }

  [[nodiscard]] DeviceTraits own_traits() const override {
    return {.kind = DeviceKind::cpu,
            .fast_bf16 = cpu::has_bf16_products(),
            .chunk_tokens = 1024,
            .query_tile = 64,
            .cached_elements = threads_ * Index{256 * 1024},
            .slab_elements = 32 * kMiB};
  }

  std::unique_ptr<Transfer> upload(HostView source, DeviceView target) override {
    convert_in_parallel(source, on_host(target));
    return std::make_unique<Transfer>();
  }

  std::unique_ptr<Transfer> download(DeviceView source, HostView target) override {
    convert_in_parallel(on_host(source), target);
    return std::make_unique<Transfer>();
  }

  void synchronize() override {}

  void zero(DeviceView target) override {
    parallel_rows(target.rows, target.cols, [&](Index row) { std::memset(target.at(row), 0, target.row_bytes()); });
  }

  void copy(DeviceView source, DeviceView target) override { convert_in_parallel(on_host(source), on_host(target)); }

  void transpose(DeviceView source, DeviceView order, DeviceView target) override {
    const std::vector<Range> strips = pieces_of({0, target.cols}, 32);
    parallel_for(std::ssize(strips), 1, [&](Index i) { rows_.transpose(source, order, target, strips[i]); });
  }

  void blend(const Blend& terms) override {
    parallel_rows(terms.a.rows, terms.a.cols, [&](Index row) { rows_.blend(terms, row); });
  }

  void add_column_squares(DeviceView x, DeviceView sums) override {
    const std::vector<Range> strips = pieces_of({0, x.cols}, 256);
    parallel_for(std::ssize(strips), 1,
                 [&](Index i) { rows_.add_column_squares(x.col_block(strips[i]), sums.col_block(strips[i])); });
  }

  void count_magnitudes(DeviceView x, DeviceView counts) override {
    const std::vector<Range> strips = pieces_of({0, x.cols}, 64);
    parallel_for(std::ssize(strips), 1,
                 [&](Index i) { rows_.count_magnitudes(x.col_block(strips[i]), counts.row_block(strips[i])); });
  }

  void round_inputs(const InputRounding& rounding) override {
    parallel_rows(rounding.x.rows, rounding.x.cols, [&](Index row) { rows_.round_inputs(rounding, row); });
  }

  void multiply(const Product& product) override { cpu::multiply(product); }

  // One run of strips for each thread, so that the hardware sees a stream to fetch ahead.
  void multiply_thin(const ThinProduct& product) override {
    const Index strips = ceil_div(product.y.cols, kStrip);
    if (strips > 0) parallel_for(strips, ceil_div(strips, threads_), [&](Index strip) { thin_(product, strip); });
  }

  void accumulate_gram(DeviceView x, DeviceView h, Precision precision) override {
    cpu::accumulate_gram(x, h, precision);
  }

  void gather_rows(DeviceView table, DeviceView ids, DeviceView target) override {
    parallel_rows(target.rows, target.cols, [&](Index row) {
      rows_.convert_row(table.at(*ids.at<std::int32_t>(0, row)), table.type, target.at(row), target.type, target.cols);
    });
  }

  void add_rows(DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) override {
    parallel_rows(source.rows, source.cols, [&](Index row) {
      const Index id = *ids.at<std::int32_t>(0, row);
      const DeviceView sum = target.row_block({id, id + 1});
      rows_.blend({.a = sum, .b = source.row_block({row, row + 1}), .factor = *shares.at<float>(0, row), .target = sum},
                  0);
    });
  }

  void add_bias(DeviceView bias, DeviceView x) override {
    parallel_rows(x.rows, x.cols, [&](Index row) { rows_.add_bias(bias, x, row); });
  }

  void normalize(const Normalization& norm, DeviceView x, DeviceView y) override {
    parallel_rows(x.rows, x.cols, [&](Index row) { rows_.normalize(norm, x, y, row); });
  }

  void activate(Activation function, DeviceView x, DeviceView factors, DeviceView y) override {
    parallel_rows(x.rows, x.cols, [&](Index row) { rows_.activate(function, x, factors, y, row); });
  }

  void gather_columns(DeviceView source, DeviceView order, DeviceView target) override {
    parallel_rows(target.rows, target.cols, [&](Index row) { rows_.gather_columns(source, order, target, row); });
  }

  void convolve(const Convolution& convolution) override {
    parallel_rows(convolution.y.rows, convolution.y.cols, [&](Index row) { rows_.convolve(convolution, row); });
  }

  void recur(const RecurrenceBlock& block) override {
    parallel_for(block.items(), 1, [&](Index item) { rows_.recur(block.item(item)); });
  }

  void split_heads(DeviceView qkv, DeviceView rotary, const Heads& heads) override {
    parallel_rows(qkv.rows, qkv.cols, [&](Index token) { rows_.split_heads(qkv, rotary, heads, token); });
  }

  void merge_heads(const Heads& heads, DeviceView y) override {
    const Index group_width = heads.layout.group() * heads.layout.head_size;
    parallel_rows(y.rows, y.cols, [&](Index token) {
      for (Index kv_head = 0; kv_head < heads.layout.kv_heads; ++kv_head) {
        std::memcpy(y.at(token, kv_head * group_width), heads.place(token, kv_head, 0).data,
                    group_width * size_of(y.type));
      }
    });
  }

  void softmax(DeviceView x, float scale, const KeyMask& mask, DeviceView y) override {
    parallel_rows(x.rows, x.cols, [&](Index row) { rows_.softmax(x, scale, mask, y, row); });
  }

  void sample(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) override {
    parallel_rows(logits.rows, logits.cols, [&](Index row) { rows_.sample(logits, scale, uniforms, tokens, row); });
  }

  void score(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) override {
    parallel_rows(logits.rows, logits.cols, [&](Index row) { rows_.score(logits, reference, targets, scores, row); });
  }

  void gather_block(const Reordering& matrix, Index row, Index col, DeviceView target) override {
    parallel_rows(target.rows, target.cols, [&](Index i) {
      auto* values = target.at<float>(i);
      for (Index j = 0; j < target.cols; ++j) values[j] = matrix.at(row + i, col + j);
    });
  }

  void factor_panel(DeviceView tile, DeviceView below) override { cpu::factor_panel(tile, below); }

  void choose_scales(const ScaleSearch& search) override {
    const Index strips = search.scales.cols / kOutputPadding;
    parallel_for(search.scales.rows * strips, 1,
                 [&](Index i) { solver_.choose_scales(search, i / strips, i % strips * kOutputPadding); });
  }

  void choose_pruned(const Pruning& pruning) override {
    const Index strips = pruning.kept.cols / kOutputPadding;
    parallel_rows(pruning.kept.rows / pruning.run * strips, pruning.run * kOutputPadding,
                  [&](Index i) { solver_.choose_pruned(pruning, i / strips, i % strips * kOutputPadding); });
  }

  void sweep(const Sweep& block) override {
    if (block.factor.empty())
      return parallel_rows(block.weights.rows, block.weights.cols, [&](Index row) { solver_.round_row(block, row); });
    parallel_for(block.weights.cols / kOutputPadding, 1, [&](Index i) { solver_.sweep(block, i * kOutputPadding); });
  }

  void pack(DeviceView codes, int bits, DeviceView words) override {
    parallel_rows(words.rows, words.cols, [&](Index row) { solver_.pack(codes, bits, words, row); });
  }

  void dequantize(const DevicePacked& packed, Grid grid, DeviceView target) override {
    parallel_rows(target.rows, target.cols, [&](Index input) { solver_.dequantize(packed, grid, target, input); });
  }

 private:
  std::shared_ptr<std::byte> acquire(Index bytes) override {
    void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw Error("out of memory: the system refused {} MiB", ceil_div(bytes, kMiB));
    madvise(block, bytes, MADV_HUGEPAGE);  // a hint: wide matrices miss the TLB on every row otherwise
    return {static_cast<std::byte*>(block), [bytes](std::byte* start) {
              set_addressable(start, bytes, true);
              munmap(start, bytes);
            }};
  }

  int threads_;
  cpu::RowKernels rows_ = cpu::row_kernels();
  cpu::ThinKernel thin_ = cpu::thin_kernel();
  cpu::SolverKernels solver_ = cpu::solver_kernels();
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<CpuBackend>(threads);
}

}  // namespace gptq
