#include "kernels/cpu/products.h"

#include <array>
#include <cstring>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <tuple>

#include "kernels/core/error.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace gptq::cpu {
namespace {

const dnnl::engine& engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

dnnl::memory operand(DeviceView view, bool transposed) {
  using Dims = dnnl::memory::dims;
  const auto type = view.type == DType::f32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  const dnnl::memory::desc layout(transposed ? Dims{view.cols, view.rows} : Dims{view.rows, view.cols}, type,
                                  transposed ? Dims{1, view.stride} : Dims{view.stride, 1});
  return {layout, engine(), view.data};
}

/// A bf16 product of one shape, compiled for the thread that made it.
class Bf16Kernel {
 public:
  explicit Bf16Kernel(const Product& shape)
      : a_(operand(shape.a, shape.transpose_a)), b_(operand(shape.b, shape.transpose_b)), c_(operand(shape.c, false)) {
    dnnl::post_ops after;
    if (shape.update == Update::add) after.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR < 3  // as in Debian 12
    matmul_ = dnnl::matmul({{a_.get_desc(), b_.get_desc(), c_.get_desc()}, attributes, engine()});
#else
    matmul_ = dnnl::matmul({engine(), a_.get_desc(), b_.get_desc(), c_.get_desc(), attributes});
#endif
  }

  void run(const Product& product) const {
    thread_local const dnnl::stream stream(engine());
    a_.set_data_handle(product.a.data);
    b_.set_data_handle(product.b.data);
    c_.set_data_handle(product.c.data);
    const std::array<dnnl_exec_arg_t, 3> arguments{
        {{DNNL_ARG_SRC, a_.get()}, {DNNL_ARG_WEIGHTS, b_.get()}, {DNNL_ARG_DST, c_.get()}}};
    dnnl::error::wrap_c_api(dnnl_primitive_execute(matmul_.get(), stream.get(), arguments.size(), arguments.data()),
                            "a matrix product failed");
  }

 private:
  dnnl::memory a_;
  dnnl::memory b_;
  dnnl::memory c_;
  dnnl::matmul matmul_;
};

void multiply_bf16(const Product& p) {
  constexpr std::size_t kKernelsKept = 512;  // rows of many lengths must not grow memory
  using Shape = std::tuple<Index, Index, Index, Index, Index, Index, bool, bool, DType, Update>;
  thread_local std::map<Shape, Bf16Kernel> kernels;
  if (kernels.size() > kKernelsKept) kernels.clear();
  const Shape shape{p.c.rows,   p.c.cols,      p.depth(),     p.a.stride, p.b.stride,
                    p.c.stride, p.transpose_a, p.transpose_b, p.c.type,   p.update};
  kernels.try_emplace(shape, p).first->second.run(p);
}

void multiply_f32(const Product& p) {
  const auto status = dnnl::sgemm(p.transpose_a ? 'T' : 'N', p.transpose_b ? 'T' : 'N', p.c.rows, p.c.cols, p.depth(),
                                  p.update == Update::subtract ? -1 : 1, p.a.at<float>(0), p.a.stride, p.b.at<float>(0),
                                  p.b.stride, p.update == Update::assign ? 0 : 1, p.c.at<float>(0), p.c.stride);
  dnnl::error::wrap_c_api(static_cast<dnnl_status_t>(status), "a matrix product failed");
}

/// The int16 kernel, or null unless the product allows it and it is quicker.
Int16Kernel int16_kernel_for(const Product& p) {
  constexpr Index kLeastSide = 48;  // below it, rounding the operands costs more than it saves
  static const Int16Kernel kernel = int16_kernel();
  const bool suits = p.precision == Precision::int16 && p.a.type == DType::f32 && !p.transpose_b &&
                     p.update != Update::subtract && std::min({p.c.rows, p.c.cols, p.depth()}) >= kLeastSide;
  return suits ? kernel : nullptr;
}

/// The part of one item of `whole` that makes the given rows and columns of c. `only_upper` is as in Int16Kernel.
void multiply_tile(const Product& whole, Index item, Range rows, Range cols, bool only_upper = false) {
  const Product tile = whole.part({item, item + 1}, rows, cols);
  if (tile.c.empty()) return;
  if (const Int16Kernel int16 = int16_kernel_for(whole)) {
    int16(tile, only_upper);
  } else if (whole.depth() > 0) {
    (whole.a.type == DType::f32 ? multiply_f32 : multiply_bf16)(tile);
  } else if (whole.update == Update::assign) {
    for (Index row = 0; row < tile.c.rows; ++row) std::memset(tile.c.at(row), 0, tile.c.row_bytes());
  }
}

constexpr Index kTileUnit = 64;

}  // namespace

bool has_bf16_products() {
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

void multiply(const Product& product) {
  if (product.a.type == DType::f16) throw Error("the CPU back end does not multiply float16");
  const Index rows = product.c.rows;
  const Index cols = product.c.cols;
  if (product.c.empty()) return;

  // Large tiles pay for oneDNN's repacking of the operands. Halve them only until the threads share them evenly.
  Index down = ceil_div(rows, product.a.type == DType::f32 ? 1024 : 512);
  Index across = ceil_div(cols, 1024);
  const Index threads = omp_get_max_threads();
  const auto tiles = [&] { return product.batch * down * across; };
  while (tiles() % threads != 0 && tiles() < 4 * threads && std::max(rows / down, cols / across) >= 2 * kTileUnit) {
    (rows / down > cols / across ? down : across) *= 2;
  }
  parallel_for(tiles(), ceil_div(tiles(), 16 * threads), [&](Index tile) {
    multiply_tile(product, tile / (down * across), share_of(rows, tile / across % down, down, kTileUnit),
                  share_of(cols, tile % across, across, kTileUnit));
  });
}

void accumulate_gram(DeviceView x, DeviceView h, Precision precision) {
  const Product gram{.a = x, .b = x, .c = h, .transpose_a = true, .update = Update::add, .precision = precision};
  // oneDNN wastes half of a strip's square on the diagonal, so its strips are thin where the matrix is small.
  const Index thin = h.rows <= 1024 ? 64 : h.rows <= 4096 ? 128 : 512;
  const Index height = int16_kernel_for(gram) == nullptr ? thin : std::min<Index>(3 * thin, 512);
  std::vector<std::pair<Range, Range>> tiles;
  for (const Range rows : pieces_of({0, h.rows}, height)) {
    for (const Range cols : pieces_of({rows.begin, h.cols}, 1024)) tiles.emplace_back(rows, cols);
  }
  parallel_for(std::ssize(tiles), 1, [&](Index i) {
    const auto [rows, cols] = tiles[i];
    multiply_tile(gram, 0, rows, cols, rows.begin == cols.begin);
  });
}

}  // namespace gptq::cpu
