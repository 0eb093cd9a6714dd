#pragma once

#include <compare>
#include <cstdint>

#include "kernels/view.h"

namespace gptq {

inline constexpr int kPerRow = -1;

/// What a linear's inputs are rounded to as it runs.
struct InputGrid {
  int bits = 0;           ///< Zero leaves them as they are.
  bool per_token = true;  ///< Each token gets a scale from its own extremes. Otherwise one is stored for all.
  bool asymmetric = false;
  bool floating = false;  ///< As in Grid.

  [[nodiscard]] constexpr bool rounds() const { return bits > 0; }
  [[nodiscard]] constexpr bool is_stored() const { return rounds() && !per_token; }
  auto operator<=>(const InputGrid&) const = default;  // NOLINT(readability-implicit-bool-conversion)
};

/// The columns of a stored InputGrid's levels. Its zero point counts from the lowest code, as a Grid's does.
enum InputLevel : std::uint8_t { kInputScale, kInputZero, kInputLevels };

inline constexpr float kLargestE4m3 = 448;

/// The values a weight may take: scale * (code - zero point), with one scale for each group of inputs of an output.
struct Grid {
  int bits = 4;
  int group_size = 128;     ///< Or kPerRow.
  bool asymmetric = false;  ///< Each group has a zero point of its own, in place of the middle code.
  bool shuffled = false;    ///< A group's inputs need not be neighbours.
  bool floating = false;    ///< A code is an E4M3 float, and there is no zero point.
  InputGrid inputs;

  /// The values of one token.
  static constexpr Grid of(InputGrid grid) { return {grid.bits, kPerRow, grid.asymmetric, false, grid.floating}; }

  [[nodiscard]] constexpr int middle() const { return 1 << (bits - 1); }
  [[nodiscard]] constexpr int top() const { return (1 << bits) - 1; }
  [[nodiscard]] constexpr Index group_length(Index width) const { return group_size == kPerRow ? width : group_size; }
  [[nodiscard]] constexpr Index groups(Index width) const { return width / group_length(width); }
  [[nodiscard]] constexpr Index words(Index codes) const { return codes * bits / 32; }
  auto operator<=>(const Grid&) const = default;  // NOLINT(readability-implicit-bool-conversion)
};

/// How many of each output's weights become zero.
struct Sparsity {
  Index pruned = 0;  ///< In each run
  Index run = 0;     ///< of neighbouring inputs. The sweep must keep a run together, unless it is all of them.

  auto operator<=>(const Sparsity&) const = default;  // NOLINT(readability-implicit-bool-conversion)
};

/// A quantized linear, much as in GPTQ files: one column for each output.
template <Space S>
struct Packed {
  View<S> words;         ///< i32 [inputs * bits / 32, outputs]. A column is a little-endian bit stream of codes.
  View<S> scales;        ///< f16 [groups, outputs]
  View<S> zeros;         ///< f16 [groups, outputs], on an asymmetric grid
  View<S> groups;        ///< i32 [1, inputs]: each input's group, on a shuffled grid
  View<S> steps;         ///< f32 [1, inputs]: a further factor on each input's weights; or none
  View<S> input_levels;  ///< f32 [1, kInputLevels], where they are stored

  static Index bytes(Grid grid, Index inputs, Index outputs) {
    return (grid.words(inputs) * outputs + (grid.shuffled ? inputs : 0) +
            (grid.inputs.is_stored() ? kInputLevels : 0)) *
               size_of(DType::i32) +
           (grid.asymmetric ? 2 : 1) * grid.groups(inputs) * outputs * size_of(DType::f16);
  }

  /// All but `steps`, one after another in a block of `bytes()`.
  static Packed within(View<S> block, Grid grid, Index inputs, Index outputs) {
    auto from_block = [next = block.data](DType type, Index rows, Index cols) mutable {
      const View<S> part{next, type, rows, cols, cols};
      next += part.bytes();
      return part;
    };
    Packed packed;
    packed.words = from_block(DType::i32, grid.words(inputs), outputs);
    packed.groups = from_block(DType::i32, grid.shuffled ? 1 : 0, inputs);
    packed.input_levels = from_block(DType::f32, grid.inputs.is_stored() ? 1 : 0, kInputLevels);
    packed.scales = from_block(DType::f16, grid.groups(inputs), outputs);
    packed.zeros = from_block(DType::f16, grid.asymmetric ? grid.groups(inputs) : 0, outputs);
    return packed;
  }

  [[nodiscard]] Packed outputs(Range range) const {
    return {words.col_block(range),
            scales.col_block(range),
            zeros.empty() ? zeros : zeros.col_block(range),
            groups,
            steps,
            input_levels};
  }
  [[nodiscard]] constexpr Index group_of(Index input, Index group_length) const {
    return groups.empty() ? input / group_length : *groups.template at<std::int32_t>(0, input);
  }
  [[nodiscard]] constexpr float step_of(Index input) const {
    return steps.empty() ? 1 : *steps.template at<float>(0, input);
  }
};

using HostPacked = Packed<Space::host>;
using DevicePacked = Packed<Space::device>;

/// Word `index` of the bit stream whose `i`th value is `code_at(i)`. At 3 bits a code may straddle two words.
template <class CodeAt>
constexpr std::uint32_t packed_word(Index index, int bits, CodeAt code_at) {
  std::uint32_t word = 0;
  for (Index i = index * 32 / bits; i * bits < (index + 1) * 32; ++i) {
    const auto shift = static_cast<int>(i * bits - index * 32);
    const std::uint32_t code = code_at(i);
    word |= shift < 0 ? code >> -shift : code << shift;
  }
  return word;
}

/// Value `index` of the bit stream whose `i`th word is `word_at(i)`.
template <class WordAt>
constexpr std::uint32_t unpacked_code(Index index, int bits, WordAt word_at) {
  const auto shift = static_cast<int>(index * bits % 32);
  std::uint32_t code = word_at(index * bits / 32) >> shift;
  if (shift + bits > 32) code |= word_at(index * bits / 32 + 1) << (32 - shift);
  return code & ((1U << bits) - 1);
}

}  // namespace gptq
