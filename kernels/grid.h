#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace gptq {

inline constexpr int kPerRow = -1;

/// The values a weight may take: scale * (code - zero_point), with one scale for each group of inputs of an output.
struct Grid {
  int bits = 4;
  int group_size = 128;  ///< Or kPerRow.

  [[nodiscard]] constexpr int zero_point() const { return 1 << (bits - 1); }
  [[nodiscard]] constexpr Index group_length(Index inputs) const { return group_size == kPerRow ? inputs : group_size; }
  [[nodiscard]] constexpr Index groups(Index inputs) const { return inputs / group_length(inputs); }
  [[nodiscard]] constexpr Index words(Index codes) const { return codes * bits / 32; }
  bool operator==(const Grid&) const = default;
};

/// A quantized linear in the layout of GPTQ files: one column for each output.
template <template <Space> class Storage, Space S>
struct Packed {
  Storage<S> words;   ///< i32 [inputs * bits / 32, outputs]. A column is a little-endian bit stream of codes.
  Storage<S> scales;  ///< f16 [groups, outputs]

  [[nodiscard]] Packed<View, S> outputs(Range range) const { return {words.col_block(range), scales.col_block(range)}; }
  [[nodiscard]] Packed<View, S> view() const { return {words, scales}; }
};

using HostPacked = Packed<Matrix, Space::host>;
using DevicePacked = Packed<Matrix, Space::device>;
using HostPackedView = Packed<View, Space::host>;
using DevicePackedView = Packed<View, Space::device>;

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
