#pragma once

// The arguments of those Backend operations that take more than a few.

#include "kernels/grids/grid.h"

namespace gptq {

enum class Update : std::uint8_t { assign, add, subtract };

/// What may be done to f32 operands for the sake of speed.
enum class Precision : std::uint8_t {
  exact,
  tf32,
  /// As tf32, or else each kInt16Stretch values along the depth are rounded to whole kInt16TopCode'ths of their
  /// largest.
  int16,
};
inline constexpr Index kInt16Stretch = 256;
inline constexpr Index kInt16TopCode = 2896;

/// c = op(a) · op(b), or c ± op(a) · op(b). a and b share a type; c has that type or is f32. Sums are fp32.
/// Only f32 operands can be subtracted, and only an f32 c can be updated.
struct Product {
  DeviceView a;
  DeviceView b;
  DeviceView c;
  bool transpose_a = false;
  bool transpose_b = false;
  Update update = Update::assign;
  Precision precision = Precision::tf32;
  /// Repeats the product, each time with every operand further down by its step, counted in rows.
  Index batch = 1;
  Index a_step = 0;
  Index b_step = 0;
  Index c_step = 0;

  [[nodiscard]] Index depth() const { return transpose_a ? a.rows : a.cols; }

  /// The product that makes the given rows and columns of c, in the given items of the batch.
  [[nodiscard]] Product part(Range items, Range rows, Range cols) const {
    const auto from_item = [&](DeviceView first, Index step) {
      return first.row_block({items.begin * step, items.begin * step + first.rows});
    };
    Product piece = *this;
    piece.a = from_item(transpose_a ? a.col_block(rows) : a.row_block(rows), a_step);
    piece.b = from_item(transpose_b ? b.row_block(cols) : b.col_block(cols), b_step);
    piece.c = from_item(c.block(rows, cols), c_step);
    piece.batch = items.size();
    return piece;
  }
};

/// A ThinProduct's codes lie in strips of this many outputs, so that each is read from start to end.
inline constexpr Index kStrip = 32;

/// y = x · Wᵀ, or y + that, for a few tokens and straight from the weights as they are stored. x and y are f32.
struct ThinProduct {
  DeviceView x;
  DeviceView dense;  ///< float [outputs, inputs]. Empty if the weights are packed.
  /// The packed weights: each strip's words, scales and zeros lie below those of the last, all kStrip wide and
  /// contiguous. They have no channel scales.
  DevicePacked strips;
  Grid grid;
  DeviceView y;
  Update update = Update::assign;
};

/// y = (the level that is nearest to x · c) / c, where c is the column's channel scale. Both are float, and y may be x.
struct InputRounding {
  InputGrid grid;
  DeviceView levels;          ///< The stored scale and zero point, as in Packed::input_levels.
  DeviceView channel_scales;  ///< f32 [1, columns]
  DeviceView x;
  DeviceView y;
};

/// Magnitudes are counted by a float's exponent and next three bits, from 2^-20 to 2^20. The ends take all beyond.
inline constexpr int kBinsPerOctave = 8;
inline constexpr int kLowestOctave = -20;
inline constexpr int kMagnitudeBins = 40 * kBinsPerOctave;

enum class NormKind : std::uint8_t { layer, rms };

struct Normalization {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  DeviceView weight;  ///< f32 [1, width], or none
  DeviceView bias;    ///< f32 [1, width], or none
};

enum class Activation : std::uint8_t { gelu, gelu_tanh, relu, silu, squared_relu, sigmoid };

/// How the columns of a fused query, key and value projection are arranged.
struct HeadLayout {
  Index heads = 0;
  Index kv_heads = 0;
  Index head_size = 0;
  /// Each key-value group's queries, key and value stand together. Otherwise all queries, all keys, all values.
  bool by_group = false;

  /// The query heads that share one key and value.
  [[nodiscard]] constexpr Index group() const { return heads / kv_heads; }
  [[nodiscard]] constexpr Index width() const { return (heads + 2 * kv_heads) * head_size; }

  /// The first column of a group's `member`: its queries, then its key, then its value.
  [[nodiscard]] constexpr Index column(Index kv_head, Index member) const {
    if (by_group) return (kv_head * (group() + 2) + member) * head_size;
    if (member < group()) return (kv_head * group() + member) * head_size;
    return (heads + (member - group()) * kv_heads + kv_head) * head_size;
  }
};

/// Sequences of one length, laid out for attention. An *item* is one key-value head of one sequence. The queries of
/// its group are interleaved by position, so one batched product serves every head layout.
struct Heads {
  HeadLayout layout;
  Index sequences = 0;
  Index length = 0;    ///< New positions in each sequence.
  Index past = 0;      ///< Positions that `keys` and `values` already hold.
  Index capacity = 0;  ///< Positions that `keys` and `values` have room for.
  DeviceView queries;  ///< [items * length * group, head_size]
  DeviceView keys;     ///< [items * capacity, head_size]
  DeviceView values;   ///< [items * capacity, head_size]

  [[nodiscard]] constexpr Index items() const { return sequences * layout.kv_heads; }

  /// Where head `member` (as in HeadLayout::column) of one token is kept, as one row.
  [[nodiscard]] constexpr DeviceView place(Index token, Index kv_head, Index member) const {
    const Index item = token / length * layout.kv_heads + kv_head;
    const Index group = layout.group();
    const Index row =
        member < group ? (item * length + token % length) * group + member : item * capacity + past + token % length;
    const DeviceView& matrix = member < group ? queries : member == group ? keys : values;
    return matrix.row_block({row, row + 1});
  }
};

/// Which keys each row of a tile of attention scores sees, and what is added to them.
struct KeyMask {
  Index group = 1;           ///< Rows for each position.
  Index rows_per_item = 1;   ///< Rows until the positions start again.
  Index first_position = 0;  ///< Of each item's first row.
  Index first_item = 0;
  /// f32, added before scaling; or none. [heads, positions] by key, or with `all_keys` [heads, 2 · all_keys − 1] by how
  /// far the key is after the query.
  DeviceView key_bias;
  Index window = 0;    ///< If not zero, a row sees only the keys that are less than this far from it.
  Index all_keys = 0;  ///< If not zero, there are this many keys, and a row sees later ones too.

  [[nodiscard]] constexpr Index position_of(Index row) const { return first_position + row % rows_per_item / group; }
  [[nodiscard]] constexpr Range visible_keys(Index row) const {
    const Index own = position_of(row);
    const Index end = all_keys == 0 ? own + 1 : window > 0 && own + window < all_keys ? own + window : all_keys;
    return {window > 0 && own >= window ? own + 1 - window : 0, end};
  }
  /// A row's biases, indexed by key. Null if there are none.
  [[nodiscard]] constexpr const float* bias_of(Index row) const {
    if (key_bias.empty()) return nullptr;
    return key_bias.at<float>(((first_item + row / rows_per_item) * group + row % group) % key_bias.rows,
                              all_keys > 0 ? all_keys - 1 - position_of(row) : 0);
  }
};

/// A causal convolution of each channel by itself, followed by SiLU, on sequences of one length.
struct Convolution {
  Index length = 0;
  DeviceView x;        ///< float [sequences * length, channels]
  DeviceView history;  ///< float [sequences * (taps − 1), channels]: the rows that came before each sequence
  DeviceView weights;  ///< f32 [taps, channels]. The last tap is a position's own.
  DeviceView bias;     ///< f32 [1, channels], or none
  DeviceView y;        ///< float, in the shape of x

  /// The one row that a tap reads for a row of y.
  [[nodiscard]] constexpr DeviceView input(Index row, Index tap) const {
    const Index back = weights.rows - 1 - tap;
    const Index position = row % length;
    const Index from = position >= back ? row - back : row / length * (weights.rows - 1) + position + tap;
    return (position >= back ? x : history).row_block({from, from + 1});
  }
};

/// The most positions in a RecurrenceBlock.
inline constexpr Index kRecurrenceBlock = 32;

/// The rows of RecurrenceBlock::constants.
enum HeadConstant : std::uint8_t { kLogRate, kStepBias, kSkip, kHeadConstants };

/// What lies between the matrix products of a few positions of a linear recurrence. An *item* is one head of one
/// sequence, and has a state S of [key size, value size]. At each position, with Δ = softplus(step + its bias):
///     S ← exp(−Δ · exp(log rate)) · S,    S ← S + k uᵀ,    y = query_scale · Sᵀq + skip · v
/// In Mamba-2, u = Δ · v. With `strengths` it is the delta rule's, u = sigmoid(strength) · (v − Sᵀk).
struct RecurrenceBlock {
  Index sequences = 0;
  Index length = 0;
  Index pitch = 0;  ///< In the operands with a row for each token: the rows from one sequence to the next.
  float query_scale = 1;
  /// f32 [items * rows_per_item(), length]: an item's queries, and under the delta rule then its keys, times its keys.
  DeviceView similarities;
  DeviceView recalled;   ///< f32 [items * rows_per_item(), value size]: the same rows times S
  DeviceView values;     ///< f32 [tokens, heads * value size]
  DeviceView steps;      ///< f32 [tokens, heads]
  DeviceView strengths;  ///< f32 [tokens, heads], or none
  DeviceView constants;  ///< f32 [kHeadConstants, heads]
  DeviceView y;          ///< Out: f32, in the shape of `values`
  /// Out: f32 [items * length, value size], each u as decayed by the block's end. Adding keysᵀ · writes completes S.
  DeviceView writes;
  DeviceView states;  ///< f32 [items * key size, value size]. Each S is decayed to the block's end.

  [[nodiscard]] constexpr Index items() const { return sequences * constants.cols; }
  [[nodiscard]] constexpr Index rows_per_item() const { return strengths.empty() ? length : 2 * length; }

  /// The same work for one item alone.
  [[nodiscard]] constexpr RecurrenceBlock item(Index number) const {
    const Index head = number % constants.cols;
    const Range tokens{number / constants.cols * pitch, number / constants.cols * pitch + length};
    const Range own{head, head + 1};
    const Range channels{head * states.cols, (head + 1) * states.cols};
    const Range rows{number * rows_per_item(), (number + 1) * rows_per_item()};
    const Index key_size = states.rows / items();
    return {1,
            length,
            pitch,
            query_scale,
            similarities.row_block(rows),
            recalled.row_block(rows),
            values.block(tokens, channels),
            steps.block(tokens, own),
            strengths.empty() ? strengths : strengths.block(tokens, own),
            constants.col_block(own),
            y.block(tokens, channels),
            writes.row_block({number * length, (number + 1) * length}),
            states.row_block({number * key_size, (number + 1) * key_size})};
  }
};

/// A block of a symmetric matrix whose rows and columns are reordered and whose diagonal is replaced.
struct Reordering {
  DeviceView upper;                  ///< f32 [n, n]. Only the entries above the diagonal are read.
  DeviceView order;                  ///< i32 [1, n]: the index in `upper` of each new position
  DeviceView diagonal;               ///< f32 [1, n], by new position
  bool only_below_diagonal = false;  ///< The rest reads as zero.

  [[nodiscard]] constexpr float at(Index row, Index col) const {
    if (only_below_diagonal && col >= row) return 0;
    if (row == col) return *diagonal.at<float>(0, row);
    const Index i = *order.at<std::int32_t>(0, row);
    const Index j = *order.at<std::int32_t>(0, col);
    return i < j ? *upper.at<float>(i, j) : *upper.at<float>(j, i);
  }
};

/// The solver's matrices have one column for each output, padded to a multiple of this for the widest SIMD loop.
inline constexpr Index kOutputPadding = 64;

/// The most inputs that one sweep rounds.
inline constexpr Index kSweepBlock = 64;

/// What a scale is chosen for.
enum class ScaleAim : std::uint8_t {
  /// The best of the candidates, each rounded to f16 first, so that what is measured is what is stored.
  least_error,
  full_range,   ///< To reach the group's extremes, rounded to f16.
  exact_range,  ///< To reach the group's extremes, not rounded, as the GPTQ paper has it.
};

/// The rows of ScaleSearch::costs. An input with the channel scale c, whose weight w gets the scale s, costs
///     certain · (w / c − its nearest level)² + blurred · (s² / 12 + (how far w / c is out of range)²)
enum CostRow : std::uint8_t { kInverseChannelScale, kCertain, kBlurred, kCostRows };

struct ScaleSearch {
  Grid grid;
  ScaleAim aim = ScaleAim::least_error;
  DeviceView weights;  ///< f32 [inputs, outputs], rows in any order
  DeviceView members;  ///< i32 [1, inputs]: the rows of the first group, then those of the second, and so on
  DeviceView costs;    ///< f32 [kCostRows, inputs], in the order of `members`
  DeviceView scales;   ///< Out: f32 [groups, outputs]. Infinity where f16 cannot hold it.
  DeviceView zeros;    ///< Out: f32 [groups, outputs], from 1 up; or none on a symmetric grid
  DeviceView kept;     ///< As in Pruning, or none
};

/// For each output, and in each run of its rows, prunes the weights of the least |weight| · pivot.
struct Pruning {
  static constexpr Index kAsBefore = -1;

  DeviceView weights;  ///< f32 [rows, outputs]
  DeviceView pivots;   ///< f32 [1, rows]
  Index run = 0;
  Index count = 0;  ///< How many weights of each run are pruned. kAsBefore takes the number from `kept`.
  DeviceView kept;  ///< Out: f32 [rows, outputs], 0 for a pruned weight and 1 for another
};

/// Rounds one block of inputs, from its last row to its first, passing each one's error on to the rest:
///     q_j = round(w_j + (feedback_j + Σ_{i>j} (w_i − q_i) · L_ij) / L_jj)
/// With no feedback and no factor it rounds to nearest, and the block may have any number of rows.
struct Sweep {
  Grid grid;
  DeviceView weights;         ///< f32 [block, outputs]. Replaced by w − q.
  DeviceView feedback;        ///< f32 [block, outputs]: that sum over the blocks already rounded
  DeviceView factor;          ///< f32 [block, block]: L, of which the lower triangle is read
  DeviceView order;           ///< i32 [1, block]: the original input of each row
  DeviceView groups;          ///< i32 [1, block]: the group of each row
  DeviceView channel_scales;  ///< f32 [1, block]: what each row's scales are multiplied by
  DeviceView scales;          ///< f32 [groups, outputs]
  DeviceView zeros;           ///< f32 [groups, outputs], or none on a symmetric grid
  DeviceView codes;           ///< Out: u8 [inputs, outputs], rows in the original order
  DeviceView kept;            ///< As in Pruning, or none
};

/// target = (a + factor · b) · the column's scale. All are float, and the target may be a or b.
struct Blend {
  DeviceView a;
  DeviceView b;  ///< Or none.
  float factor = 1;
  DeviceView column_scales;  ///< f32 [1, columns], or none
  float cap = 0;             ///< If not zero, each result x then becomes cap · tanh(x / cap).
  DeviceView target;
};

/// The columns that Backend::score fills.
enum ScoreColumn : std::uint8_t { kLoss, kReferenceLoss, kDivergence, kAgreement, kScoreColumns };

}  // namespace gptq
