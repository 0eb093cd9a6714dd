#pragma once

#include <compare>
#include <cstdint>

#include "kernels/core/view.h"

namespace gptq {

inline constexpr int kPerRow = -1;
inline constexpr float kLargestE4m3 = 448;

/// What a code stands for, before it is scaled.
enum class Element : std::uint8_t { integer, e4m3 };

/// What is subtracted from an integer code: the middle code, or a zero point that each group stores.
enum class Offset : std::uint8_t { middle, zero_point };

/// Which inputs share a scale: neighbours, or runs of falling importance that a stored index names (`desc_act`).
enum class Grouping : std::uint8_t { neighbours, desc_act };

/// What a linear's inputs are rounded to as it runs.
struct InputGrid {
  int bits = 0;           ///< Zero leaves them as they are.
  bool per_token = true;  ///< Each token gets a scale from its own extremes. Otherwise one is stored for all.
  Offset offset = Offset::middle;
  Element element = Element::integer;

  [[nodiscard]] constexpr bool rounds() const { return bits > 0; }
  [[nodiscard]] constexpr bool is_stored() const { return rounds() && !per_token; }
  [[nodiscard]] constexpr bool has_zero_points() const { return offset == Offset::zero_point; }
  [[nodiscard]] constexpr bool is_float() const { return element != Element::integer; }
  auto operator<=>(const InputGrid&) const = default;  // NOLINT(readability-implicit-bool-conversion)
};

/// The columns of a stored InputGrid's levels. Its zero point counts from the lowest code, as a Grid's does.
enum InputLevel : std::uint8_t { kInputScale, kInputZero, kInputLevels };

/// The values a weight may take: scale * (element - offset), with one scale for each group of inputs of an output.
struct Grid {
  /// The type of the stored scales and zero points.
  static constexpr DType kScaleType = DType::f16;

  int bits = 4;
  int group_size = 128;  ///< Or kPerRow.
  Offset offset = Offset::middle;
  Grouping grouping = Grouping::neighbours;
  Element element = Element::integer;
  InputGrid inputs;

  /// The grid of one token's inputs.
  static constexpr Grid of(InputGrid grid) {
    return {grid.bits, kPerRow, grid.offset, Grouping::neighbours, grid.element};
  }

  [[nodiscard]] constexpr bool has_zero_points() const { return offset == Offset::zero_point; }
  [[nodiscard]] constexpr bool is_desc_act() const { return grouping == Grouping::desc_act; }
  [[nodiscard]] constexpr bool is_float() const { return element != Element::integer; }
  [[nodiscard]] constexpr int middle() const { return 1 << (bits - 1); }
  [[nodiscard]] constexpr int top() const { return (1 << bits) - 1; }
  /// How far from zero a grid with no zero points reaches, in units of the scale.
  [[nodiscard]] constexpr float reach() const { return is_float() ? kLargestE4m3 : static_cast<float>(top()) / 2; }
  [[nodiscard]] constexpr Index group_length(Index width) const { return group_size == kPerRow ? width : group_size; }
  [[nodiscard]] constexpr Index groups(Index width) const { return width / group_length(width); }
  [[nodiscard]] constexpr Index words(Index codes) const { return codes * bits / 32; }
  auto operator<=>(const Grid&) const = default;  // NOLINT(readability-implicit-bool-conversion)
};

// From the flags by which options and files describe a grid.
constexpr Offset offset_for(bool asymmetric) {
  return asymmetric ? Offset::zero_point : Offset::middle;
}
constexpr Grouping grouping_for(bool desc_act) {
  return desc_act ? Grouping::desc_act : Grouping::neighbours;
}
constexpr Element element_for(bool is_float) {
  return is_float ? Element::e4m3 : Element::integer;
}

/// How many of each output's weights become zero.
struct Sparsity {
  Index pruned = 0;  ///< The weights that are pruned in each run.
  /// The length of a run of neighbouring inputs. The sweep must keep a run together, unless it is all of them.
  Index run = 0;

  auto operator<=>(const Sparsity&) const = default;  // NOLINT(readability-implicit-bool-conversion)
};

/// A quantized linear, much as in GPTQ files: one column for each output.
template <Space S>
struct Packed {
  View<S> words;           ///< i32 [inputs * bits / 32, outputs]. A column is a little-endian bit stream of codes.
  View<S> scales;          ///< f16 [groups, outputs]
  View<S> zeros;           ///< f16 [groups, outputs], on an asymmetric grid
  View<S> groups;          ///< i32 [1, inputs]: each input's group, with desc_act
  View<S> channel_scales;  ///< f32 [1, inputs]: a further factor on each input's weights; or none
  View<S> input_levels;    ///< f32 [1, kInputLevels], where they are stored

  static Index bytes(Grid grid, Index inputs, Index outputs) {
    return (grid.words(inputs) * outputs + (grid.is_desc_act() ? inputs : 0) +
            (grid.inputs.is_stored() ? kInputLevels : 0)) *
               size_of(DType::i32) +
           (grid.has_zero_points() ? 2 : 1) * grid.groups(inputs) * outputs * size_of(Grid::kScaleType);
  }

  /// All parts but `channel_scales`, one after another in a block of `bytes()`.
  static Packed within(View<S> block, Grid grid, Index inputs, Index outputs) {
    auto from_block = [next = block.data](DType type, Index rows, Index cols) mutable {
      const View<S> part{next, type, rows, cols, cols};
      next += part.bytes();
      return part;
    };
    Packed packed;
    packed.words = from_block(DType::i32, grid.words(inputs), outputs);
    packed.groups = from_block(DType::i32, grid.is_desc_act() ? 1 : 0, inputs);
    packed.input_levels = from_block(DType::f32, grid.inputs.is_stored() ? 1 : 0, kInputLevels);
    packed.scales = from_block(Grid::kScaleType, grid.groups(inputs), outputs);
    packed.zeros = from_block(Grid::kScaleType, grid.has_zero_points() ? grid.groups(inputs) : 0, outputs);
    return packed;
  }

  [[nodiscard]] Packed outputs(Range range) const {
    return {words.col_block(range),
            scales.col_block(range),
            zeros.empty() ? zeros : zeros.col_block(range),
            groups,
            channel_scales,
            input_levels};
  }
  [[nodiscard]] constexpr Index group_of(Index input, Index group_length) const {
    return groups.empty() ? input / group_length : *groups.template at<std::int32_t>(0, input);
  }
  [[nodiscard]] constexpr float channel_scale_of(Index input) const {
    return channel_scales.empty() ? 1 : *channel_scales.template at<float>(0, input);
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
