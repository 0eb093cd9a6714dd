#include "kernels/rehearsal/rehearsal_backend.h"

#include <utility>

#include "kernels/conformance/probes.h"
#include "kernels/cuda/limits.h"

namespace gptq {
namespace {

namespace probes = conformance::probes;

/// Above every real address, so that touching rehearsed memory faults.
std::byte* nowhere() {
  return reinterpret_cast<std::byte*>(std::uintptr_t{1} << 62U);  // NOLINT(performance-no-int-to-ptr)
}

/// An option as one number.
template <class Option>
constexpr Index number(Option option) {
  return static_cast<Index>(option);
}

constexpr Index number(Grid grid) {
  return 8 * grid.bits + 4 * number(grid.has_zero_points()) + 2 * number(grid.is_desc_act()) + number(grid.is_float());
}

}  // namespace

RehearsalBackend::RehearsalBackend(DeviceTraits traits, conformance::CallList* calls) : traits_(traits), calls_(calls) {
  reserve(Index{1} << 60);
}

Index RehearsalBackend::offset_of(DeviceView view) {
  return view.data - nowhere();
}

std::shared_ptr<std::byte> RehearsalBackend::acquire(Index /*bytes*/) {
  return {nowhere(), [](std::byte*) {}};
}

template <Space S>
void RehearsalBackend::check_pitch(View<S> matrix) const {
  if (is_gpu() && !matrix.empty()) cuda::check_pitch(matrix.rows, matrix.row_bytes(), matrix.stride_bytes());
}

template <class... Arguments>
void RehearsalBackend::list(std::string_view operation, DeviceView result, std::initializer_list<Index> options,
                            auto probe, const Arguments&... arguments) {
  if (calls_ != nullptr && !result.empty()) calls_->add(operation, options, std::bind_back(probe, arguments...));
}

HostMatrix RehearsalBackend::allocate_host(DType type, Index rows, Index cols) {
  const Index bytes = rows * cols * size_of(type);
  host_bytes_ += bytes;
  peak_host_bytes_ = std::max(peak_host_bytes_, host_bytes_);
  return {{nowhere(), [this, bytes](std::byte*) { host_bytes_ -= bytes; }}, type, rows, cols};
}

std::unique_ptr<Transfer> RehearsalBackend::upload(HostView source, DeviceView target) {
  check_pitch(source);
  check_pitch(target);
  return std::make_unique<Transfer>();
}

std::unique_ptr<Transfer> RehearsalBackend::download(DeviceView source, HostView target) {
  check_pitch(source);
  check_pitch(target);
  if (target.type == DType::f32 && std::less<>()(target.data, nowhere())) std::ranges::fill(target.span<float>(), 1.0F);
  return std::make_unique<Transfer>();
}

void RehearsalBackend::zero(DeviceView target) {
  check_pitch(target);
  list("zero", target, {}, probes::zero, target);
}

void RehearsalBackend::copy(DeviceView source, DeviceView target) {
  list("copy", target, {}, probes::copy, source, target);
}

void RehearsalBackend::transpose(DeviceView source, DeviceView order, DeviceView target) {
  list("transpose", target, {}, probes::transpose, source, order, target);
}

void RehearsalBackend::blend(const Blend& terms) {
  list("blend", terms.target, {number(terms.cap > 0)}, probes::blend, terms);
}

void RehearsalBackend::add_column_squares(DeviceView x, DeviceView sums) {
  list("add_column_squares", x, {}, probes::add_column_squares, x, sums);
}

void RehearsalBackend::count_magnitudes(DeviceView x, DeviceView counts) {
  list("count_magnitudes", x, {}, probes::count_magnitudes, x, counts);
}

void RehearsalBackend::round_inputs(const InputRounding& rounding) {
  list("round_inputs", rounding.y, {number(Grid::of(rounding.grid)), number(rounding.grid.per_token)},
       probes::round_inputs, rounding);
}

void RehearsalBackend::multiply(const Product& product) {
  flops_ += static_cast<double>(2 * product.batch * product.c.size()) * static_cast<double>(product.depth());
  if (is_gpu()) cuda::for_each_piece(product, cuda::check_limits);
  list("multiply", product.c,
       {number(product.transpose_a), number(product.transpose_b), number(product.update), number(product.precision),
        number(product.batch > 1), number(product.a.data == product.b.data)},
       probes::multiply, product);
}

void RehearsalBackend::multiply_thin(const ThinProduct& product) {
  list("multiply_thin", product.y, {number(product.grid), number(product.update)}, probes::multiply_thin, product);
}

void RehearsalBackend::accumulate_gram(DeviceView x, DeviceView h, Precision precision) {
  flops_ += static_cast<double>(h.size()) * static_cast<double>(x.rows);
  if (is_gpu()) {
    for (const Product& strip : cuda::gram_strips(x, h, precision)) cuda::for_each_piece(strip, cuda::check_limits);
  }
  list("accumulate_gram", x, {number(precision)}, probes::accumulate_gram, x, h, precision);
}

void RehearsalBackend::gather_rows(DeviceView table, DeviceView ids, DeviceView target) {
  list("gather_rows", target, {}, probes::gather_rows, table, ids, target);
}

void RehearsalBackend::add_rows(DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) {
  list("add_rows", source, {}, probes::add_rows, source, ids, shares, target);
}

void RehearsalBackend::add_bias(DeviceView bias, DeviceView x) {
  list("add_bias", x, {}, probes::add_bias, bias, x);
}

void RehearsalBackend::normalize(const Normalization& norm, DeviceView x, DeviceView y) {
  list("normalize", y, {number(norm.kind)}, probes::normalize, norm, x, y);
}

void RehearsalBackend::activate(Activation function, DeviceView x, DeviceView factors, DeviceView y) {
  list("activate", y, {number(function)}, probes::activate, function, x, factors, y);
}

void RehearsalBackend::gather_columns(DeviceView source, DeviceView order, DeviceView target) {
  list("gather_columns", target, {}, probes::gather_columns, source, order, target);
}

void RehearsalBackend::convolve(const Convolution& convolution) {
  list("convolve", convolution.y, {}, probes::convolve, convolution);
}

void RehearsalBackend::recur(const RecurrenceBlock& block) {
  flops_ += static_cast<double>(block.recalled.size() * block.length);
  list("recur", block.writes, {}, probes::recur, block);
}

void RehearsalBackend::split_heads(DeviceView qkv, DeviceView rotary, const Heads& heads) {
  list("split_heads", qkv, {number(heads.past > 0)}, probes::split_heads, qkv, rotary, heads);
}

void RehearsalBackend::merge_heads(const Heads& heads, DeviceView y) {
  list("merge_heads", y, {}, probes::merge_heads, heads, y);
}

void RehearsalBackend::softmax(DeviceView x, float scale, const KeyMask& mask, DeviceView y) {
  list("softmax", y, {mask.window, number(mask.all_keys > 0)}, probes::softmax, x, scale, mask, y);
}

void RehearsalBackend::sample(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) {
  list("sample", tokens, {}, probes::sample, logits, scale, uniforms, tokens);
}

void RehearsalBackend::score(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) {
  list("score", scores, {}, probes::score, logits, reference, targets, scores);
}

void RehearsalBackend::gather_block(const Reordering& matrix, Index row, Index col, DeviceView target) {
  list("gather_block", target, {number(matrix.only_below_diagonal), number(row == col)}, probes::gather_block, matrix,
       row, col, target);
}

void RehearsalBackend::factor_panel(DeviceView tile, DeviceView below) {
  if (is_gpu()) cuda::check_panel_limits(tile, below);
  list("factor_panel", tile, {}, probes::factor_panel, tile, below);
}

void RehearsalBackend::choose_scales(const ScaleSearch& search) {
  list("choose_scales", search.scales, {number(search.grid), number(search.aim)}, probes::choose_scales, search);
}

void RehearsalBackend::choose_pruned(const Pruning& pruning) {
  list("choose_pruned", pruning.kept, {number(pruning.count == Pruning::kAsBefore)}, probes::choose_pruned, pruning);
}

void RehearsalBackend::sweep(const Sweep& block) {
  list("sweep", block.weights, {number(block.grid)}, probes::sweep, block);
}

void RehearsalBackend::pack(DeviceView codes, int bits, DeviceView words) {
  list("pack", words, {bits}, probes::pack, codes, bits, words);
}

void RehearsalBackend::dequantize(const DevicePacked& packed, Grid grid, DeviceView target) {
  list("dequantize", target, {number(grid)}, probes::dequantize, packed, grid, target);
}

}  // namespace gptq
