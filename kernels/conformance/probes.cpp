#include "kernels/conformance/probes.h"

#include <cmath>
#include <limits>

namespace gptq::conformance::probes {
namespace {

/// In a part of an operation whose rows, or whose columns, are independent.
constexpr Index kRows = 3;
constexpr Index kColumns = 16;

/// Sums of products of these are exact at any depth, in any order and at any precision.
constexpr Values kSigns{-1, 1, 1};
constexpr Values kZeroOrOne{0, 1, 1};
/// Dividing by these is exact.
constexpr Values kOneOrTwo{1, 2, 1};
constexpr Values kAnyWord{std::numeric_limits<std::int32_t>::min(), std::numeric_limits<std::int32_t>::max()};

/// A tenth of what TF32 would lose.
constexpr Tolerance kOfProducts{.relative = 2e-5};

Values zero_points_of(Grid grid) {
  return {1, grid.top(), 1};
}

/// A batched operand: its items, and the rows between them.
template <class Take>
DeviceView batched(DeviceView first, Index batch, Index step, Take take) {
  return take(first.top((batch - 1) * step + first.rows)).top(first.rows);
}

}  // namespace

void zero(Probe& probe, DeviceView target) {
  probe.backend().zero(
      probe.out(target.block(probe.part(target.rows, kRows), probe.part(target.cols, kMiB)), kExactly));
}

void copy(Probe& probe, DeviceView source, DeviceView target) {
  const Range rows = probe.part(target.rows, kRows);
  const Range cols = probe.part(target.cols, kMiB);
  const DeviceView from = probe.in(source.block(rows, cols));
  probe.backend().copy(from, probe.out(target.block(rows, cols), kExactly));
}

void transpose(Probe& probe, DeviceView source, DeviceView order, DeviceView target) {
  const Range cols = probe.part(target.cols, kRows);
  const Range rows{std::min(cols.begin, source.rows), std::min(cols.end, source.rows)};
  probe.backend().transpose(probe.in(source.row_block(rows)), probe.in(order, Values::indices_below(source.cols)),
                            probe.out(target.col_block(cols), kExactly));
}

void blend(Probe& probe, const Blend& terms) {
  const Range rows = probe.part(terms.a.rows, kRows);
  probe.backend().blend({probe.in(terms.a.row_block(rows)), probe.in(terms.b.row_block(rows)), terms.factor,
                         probe.in(terms.column_scales), terms.cap,
                         probe.out(terms.target.row_block(rows), {.absolute = 1e-5 * terms.cap})});
}

void add_column_squares(Probe& probe, DeviceView x, DeviceView sums) {
  const Range cols = probe.part(x.cols, kColumns);
  probe.backend().add_column_squares(probe.in(x.col_block(cols), kSigns), probe.out(sums.col_block(cols), kOfProducts));
}

void count_magnitudes(Probe& probe, DeviceView x, DeviceView counts) {
  const Range cols = probe.part(x.cols, kColumns);
  probe.backend().count_magnitudes(probe.in(x.col_block(cols)), probe.out(counts.row_block(cols), kExactly));
}

void round_inputs(Probe& probe, const InputRounding& rounding) {
  const Range rows = probe.part(rounding.x.rows, kRows);
  probe.backend().round_inputs({rounding.grid, probe.in(rounding.levels, kOneOrTwo),
                                probe.in(rounding.channel_scales, kOneOrTwo), probe.in(rounding.x.row_block(rows)),
                                probe.out(rounding.y.row_block(rows))});
}

void multiply(Probe& probe, const Product& product) {
  const Range items = probe.part(product.batch, 1);
  const Range rows = probe.part(product.c.rows, kRows);
  Product part = product.part(items, rows, probe.part(product.c.cols, kColumns));
  // One bit more than TF32 has. b is filled after a, so where they are one matrix its long sums of squares stay exact.
  const bool is_exact = part.precision == Precision::exact && part.a.type == DType::f32;
  const Values of_a{-1, 1, is_exact ? 1 + 0x1p-11F : 1};
  part.a = batched(part.a, part.batch, part.a_step, [&](DeviceView all) { return probe.in(all, of_a); });
  part.b = batched(part.b, part.batch, part.b_step, [&](DeviceView all) { return probe.in(all, kSigns); });
  part.c = batched(part.c, part.batch, part.c_step, [&](DeviceView all) { return probe.out(all, kOfProducts); });
  probe.backend().multiply(part);
}

void multiply_thin(Probe& probe, const ThinProduct& product) {
  const Range rows = probe.part(product.x.rows, kRows);
  const Range outputs = probe.part(product.y.cols, kStrip);
  const auto in_strips = [&](DeviceView all, Values values) {
    const Index height = all.rows / ceil_div(product.y.cols, kStrip);
    return probe.in(all.row_block({outputs.begin / kStrip * height, ceil_div(outputs.end, kStrip) * height}), values);
  };
  const DevicePacked& strips = product.strips;
  probe.backend().multiply_thin({probe.in(product.x.row_block(rows)),
                                 probe.in(product.dense.row_block(outputs)),
                                 {in_strips(strips.words, kAnyWord), in_strips(strips.scales, {}),
                                  in_strips(strips.zeros, zero_points_of(product.grid)),
                                  probe.in(strips.groups, Values::indices_below(product.grid.groups(product.x.cols)))},
                                 product.grid,
                                 probe.out(product.y.block(rows, outputs)),
                                 product.update});
}

void accumulate_gram(Probe& probe, DeviceView x, DeviceView h, Precision precision) {
  if (!probe.is_partial()) return probe.backend().accumulate_gram(probe.in(x, kSigns), probe.out(h), precision);
  // The block stays on and above the diagonal, as the rest is unspecified.
  const Range rows = probe.part(h.rows, kRows);
  const Index first = rows.end - 1;
  const Range beyond = probe.part(h.cols - first, kColumns);
  const Range cols{first + beyond.begin, first + beyond.end};
  probe.backend().multiply({.a = probe.in(x.col_block(rows)),
                            .b = probe.in(x.col_block(cols)),
                            .c = probe.out(h.block(rows, cols), kOfProducts),
                            .transpose_a = true,
                            .update = Update::add});
}

void gather_rows(Probe& probe, DeviceView table, DeviceView ids, DeviceView target) {
  const Range cols = probe.part(target.cols, kRows);
  probe.backend().gather_rows(probe.in(table.col_block(cols)), probe.in(ids, Values::indices_below(table.rows)),
                              probe.out(target.col_block(cols), kExactly));
}

void add_rows(Probe& probe, DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) {
  const Range cols = probe.part(target.cols, kRows);
  probe.backend().add_rows(probe.in(source.col_block(cols)), probe.in(ids, Values::indices_below(target.rows)),
                           probe.in(shares), probe.out(target.col_block(cols)));
}

void add_bias(Probe& probe, DeviceView bias, DeviceView x) {
  probe.backend().add_bias(probe.in(bias), probe.out(x.row_block(probe.part(x.rows, kRows))));
}

void normalize(Probe& probe, const Normalization& norm, DeviceView x, DeviceView y) {
  const Range rows = probe.part(x.rows, kRows);
  probe.backend().normalize({norm.kind, norm.epsilon, probe.in(norm.weight), probe.in(norm.bias)},
                            probe.in(x.row_block(rows)), probe.out(y.row_block(rows)));
}

void activate(Probe& probe, Activation function, DeviceView x, DeviceView factors, DeviceView y) {
  const Range rows = probe.part(x.rows, kRows);
  const DeviceView inputs = probe.in(x.row_block(rows));
  const DeviceView gated = probe.in(factors.row_block(rows));
  probe.backend().activate(function, inputs, gated, probe.out(y.row_block(rows)));
}

void gather_columns(Probe& probe, DeviceView source, DeviceView order, DeviceView target) {
  const Range rows = probe.part(target.rows, kRows);
  probe.backend().gather_columns(probe.in(source.row_block(rows)), probe.in(order, {-1, source.cols - 1, 1}),
                                 probe.out(target.row_block(rows), kExactly));
}

void convolve(Probe& probe, const Convolution& convolution) {
  const Range cols = probe.part(convolution.y.cols, kRows);
  const auto in = [&](DeviceView all) { return all.empty() ? all : probe.in(all.col_block(cols)); };
  probe.backend().convolve({convolution.length, in(convolution.x), in(convolution.history), in(convolution.weights),
                            in(convolution.bias), probe.out(convolution.y.col_block(cols))});
}

void recur(Probe& probe, const RecurrenceBlock& block) {
  constexpr Values kOfUnitVectors{-16, 16, 1.0F / 64};
  constexpr Values kSlowDecay{-32, -16};
  const Index item = probe.part(block.items(), 1).begin;
  RecurrenceBlock part = probe.is_partial() ? block.item(item) : block;
  part.similarities = probe.in(part.similarities, kOfUnitVectors);
  part.constants = probe.in(part.constants, kSlowDecay);
  for (DeviceView* operand : {&part.recalled, &part.values, &part.steps, &part.strengths})
    *operand = probe.in(*operand);
  for (DeviceView* result : {&part.y, &part.writes, &part.states}) *result = probe.out(*result);
  probe.backend().recur(part);
}

void split_heads(Probe& probe, DeviceView qkv, DeviceView rotary, const Heads& heads) {
  Backend& backend = probe.backend();
  if (!probe.is_partial()) {
    return backend.split_heads(probe.in(qkv), probe.in(rotary),
                               {heads.layout, heads.sequences, heads.length, heads.past, heads.capacity,
                                probe.out(heads.queries), probe.out(heads.keys), probe.out(heads.values)});
  }
  // One token, as a sequence of its own.
  const HeadLayout layout = heads.layout;
  const Range token = probe.part(qkv.rows, 1);
  const Index position = heads.past + token.begin % heads.length;
  std::vector<float> room(layout.width());
  const DeviceView all{view_of(room).data, DType::f32, layout.width() / layout.head_size, layout.head_size,
                       layout.head_size};
  const Index first_value = layout.heads + layout.kv_heads;
  const Heads alone{layout,
                    1,
                    1,
                    0,
                    1,
                    all.top(layout.heads),
                    all.row_block({layout.heads, first_value}),
                    all.row_block({first_value, all.rows})};
  backend.split_heads(probe.in(qkv.row_block(token)), probe.in(rotary.row_block({position, position + 1})), alone);
  for (Index kv_head = 0; kv_head < layout.kv_heads; ++kv_head) {
    const auto compare = [&](Index member, Index count) {
      backend.copy(alone.place(0, kv_head, member).top(count),
                   probe.out(heads.place(token.begin, kv_head, member).top(count)));
    };
    compare(0, layout.group());
    compare(layout.group(), 1);
    compare(layout.group() + 1, 1);
  }
}

void merge_heads(Probe& probe, const Heads& heads, DeviceView y) {
  if (!probe.is_partial()) {
    Heads whole = heads;
    whole.queries = probe.in(heads.queries);
    return probe.backend().merge_heads(whole, probe.out(y));
  }
  const HeadLayout layout = heads.layout;
  const Range token = probe.part(y.rows, 1);
  const DeviceView merged = probe.out(y.row_block(token), kExactly).reshaped(layout.heads, layout.head_size);
  for (Index kv_head = 0; kv_head < layout.kv_heads; ++kv_head) {
    probe.backend().copy(probe.in(heads.place(token.begin, kv_head, 0).top(layout.group())),
                         merged.row_block(share_of(layout.heads, kv_head, layout.kv_heads)));
  }
}

void softmax(Probe& probe, DeviceView x, float scale, const KeyMask& mask, DeviceView y) {
  const Range rows = probe.part(x.rows, mask.group);  // of one position
  KeyMask own = mask;
  own.first_position = mask.position_of(rows.begin);
  own.first_item += rows.begin / mask.rows_per_item;
  own.key_bias = probe.in(mask.key_bias);
  probe.backend().softmax(probe.in(x.row_block(rows)), scale, own, probe.out(y.row_block(rows)));
}

void sample(Probe& probe, DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) {
  const Range rows = probe.part(logits.rows, kRows);
  // The order of the running sum decides between neighbouring tokens.
  probe.backend().sample(probe.in(logits.row_block(rows)), scale,
                         probe.in(uniforms.col_block(rows), {1, 1023, 1.0F / 1024}),
                         probe.out(tokens.col_block(rows), {.absolute = 1}));
}

void score(Probe& probe, DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) {
  const Range rows = probe.part(logits.rows, kRows);
  probe.backend().score(probe.in(logits.row_block(rows)), probe.in(reference.row_block(rows)),
                        probe.in(targets.col_block(rows), Values::indices_below(logits.cols)),
                        probe.out(scores.row_block(rows)));
}

void gather_block(Probe& probe, const Reordering& matrix, Index row, Index col, DeviceView target) {
  Backend& backend = probe.backend();
  const DeviceView order = probe.in(matrix.order, Values::indices_below(matrix.upper.rows));
  if (!probe.is_partial()) {
    return backend.gather_block({probe.in(matrix.upper), order, probe.in(matrix.diagonal), matrix.only_below_diagonal},
                                row, col, probe.out(target));
  }
  // The entries come from all over a matrix that is too large to fetch, so they are fetched one by one.
  const Range rows = probe.part(target.rows, kRows);
  const Range cols = probe.part(target.cols, kRows);
  const auto entry = [](DeviceView all, Index i, Index j) { return all.block({i, i + 1}, {j, j + 1}); };
  const DeviceView block = probe.out(target.block(rows, cols), kExactly);
  backend.zero(block);
  for (Index i = 0; i < block.rows; ++i) {
    for (Index j = 0; j < block.cols; ++j) {
      const Index down = row + rows.begin + i;
      const Index across = col + cols.begin + j;
      if (matrix.only_below_diagonal && across >= down) continue;
      const auto [low, high] = std::minmax(*order.at<std::int32_t>(0, down), *order.at<std::int32_t>(0, across));
      backend.copy(probe.in(down == across ? entry(matrix.diagonal, 0, down) : entry(matrix.upper, low, high)),
                   entry(block, i, j));
    }
  }
}

void factor_panel(Probe& probe, DeviceView tile, DeviceView below) {
  const DeviceView square = probe.out(tile);
  probe.in(tile.diagonal(), {2 * tile.rows, 3 * tile.rows, 1});  // it outweighs the rest, so the tile is definite
  probe.backend().factor_panel(square, probe.out(below.row_block(probe.part(below.rows, kRows))));
}

void choose_scales(Probe& probe, const ScaleSearch& search) {
  constexpr Tolerance kOfChoices{.misses = 0.04};
  const Range outputs = probe.part(search.scales.cols, kOutputPadding);
  probe.backend().choose_scales(
      {search.grid, search.aim, probe.in(search.weights.col_block(outputs)),
       probe.in(search.members, Values::indices_below(search.weights.rows)), probe.in(search.costs, {1, 4, 1}),
       probe.out(search.scales.col_block(outputs), kOfChoices), probe.out(search.zeros.col_block(outputs), kOfChoices),
       probe.in(search.kept.col_block(outputs), kZeroOrOne)});
}

void choose_pruned(Probe& probe, const Pruning& pruning) {
  const Range outputs = probe.part(pruning.kept.cols, kOutputPadding);
  probe.backend().choose_pruned({probe.in(pruning.weights.col_block(outputs)), probe.in(pruning.pivots, {1, 4, 1}),
                                 pruning.run, pruning.count,
                                 probe.out(pruning.kept.col_block(outputs), kExactly, kZeroOrOne)});
}

// With scales and pivots that are powers of two, every step is exact, and so both back ends break ties alike.
void sweep(Probe& probe, const Sweep& block) {
  const Range outputs = probe.part(block.weights.cols, kOutputPadding);
  const DeviceView factor = probe.in(block.factor, {.unit = 1.0F / 256});
  probe.in(block.factor.diagonal(), kOneOrTwo);
  probe.backend().sweep(
      {block.grid, probe.out(block.weights.col_block(outputs)), probe.in(block.feedback.col_block(outputs)), factor,
       probe.in(block.order, Values::indices_below(block.codes.rows)),
       probe.in(block.groups, Values::indices_below(block.scales.rows)), probe.in(block.channel_scales, kOneOrTwo),
       probe.in(block.scales.col_block(outputs), {1, 2, std::ldexp(1.0F, 1 - block.grid.bits)}),
       probe.in(block.zeros.col_block(outputs), zero_points_of(block.grid)),
       probe.out(block.codes.col_block(outputs), kExactly), probe.in(block.kept.col_block(outputs), kZeroOrOne)});
}

void pack(Probe& probe, DeviceView codes, int bits, DeviceView words) {
  const Range outputs = probe.part(words.cols, kColumns);
  probe.backend().pack(probe.in(codes.col_block(outputs), {0, (1 << bits) - 1}), bits,
                       probe.out(words.col_block(outputs), kExactly));
}

void dequantize(Probe& probe, const DevicePacked& packed, Grid grid, DeviceView target) {
  const Range outputs = probe.part(target.cols, kColumns);
  const DevicePacked part = packed.outputs(outputs);
  probe.backend().dequantize(
      {probe.in(part.words, kAnyWord), probe.in(part.scales), probe.in(part.zeros, zero_points_of(grid)),
       probe.in(part.groups, Values::indices_below(part.scales.rows)), probe.in(part.channel_scales, kOneOrTwo)},
      grid, probe.out(target.col_block(outputs)));
}

}  // namespace gptq::conformance::probes
