#include "storage/tensors/encoding.h"

#include <array>
#include <cmath>

#include "kernels/core/host_math.h"

namespace gptq {
namespace {

using ByteValues = std::array<float, 256>;

ByteValues values_of_bytes(bool is_e4m3) {
  ByteValues values{};
  for (int byte = 0; byte < 256; ++byte) {
    const int exponent = byte >> 3 & 15;
    const float size = (byte & 127) == 127 ? NAN
                                           : std::ldexp(static_cast<float>((exponent > 0 ? 8 : 0) + (byte & 7)),
                                                        std::max(exponent, 1) - 10);
    values[byte] = !is_e4m3 ? static_cast<float>(static_cast<std::int8_t>(byte)) : byte < 128 ? size : -size;
  }
  return values;
}

Index elements_in(const Shape& shape) {
  return std::ranges::fold_left(shape, Index{1}, std::multiplies());
}

}  // namespace

Shape Encoding::shape() const {
  Shape decoded = codes.shape;
  if (packed_bits > 0) decoded.back() = decoded.back() * 32 / packed_bits;
  return decoded;
}

bool Encoding::settle_blocks(const Shape& declared) {
  if (codes.shape.size() < 2 || codes.bytes == 0 || !is_float(scales.type())) return false;
  const Index rows = shape().end()[-2];
  const Index cols = shape().back();
  const Index count = elements_in(scales.shape) / (elements_in(shape()) / rows / cols);
  const Index across = scales.shape.size() == codes.shape.size() ? scales.shape.back() : 1;
  if (count == 0 || count % across != 0) return false;
  const bool is_as_declared =
      declared.size() == 2 && ceil_div(rows, declared[0]) * across == count && ceil_div(cols, declared[1]) == across;
  block_rows = is_as_declared ? declared[0] : rows / (count / across);
  block_cols = is_as_declared ? declared[1] : cols / across;
  if (!is_as_declared && (block_rows * (count / across) != rows || block_cols * across != cols)) return false;
  if (packed_bits == 0)
    return (codes.dtype == "F8_E4M3" || codes.dtype == "I8") &&
           (!zero_points || zero_points->bytes == elements_in(scales.shape));
  const Shape of_packed_zeros{ceil_div(rows * packed_bits, 32), across};
  return codes.dtype == "I32" &&
         (!zero_points || (block_rows == 1 && codes.shape.size() == 2 && zero_points->dtype == "I32" &&
                           zero_points->shape == of_packed_zeros));
}

void Encoding::decode(const Reader& read, Index first_row, HostView target) const {
  const Index rows = shape().end()[-2];
  const Index across = ceil_div(target.cols, block_cols);
  const auto block_of = [&](Index row) { return row / rows * ceil_div(rows, block_rows) + row % rows / block_rows; };
  const Range blocks{block_of(first_row), block_of(first_row + target.rows - 1) + 1};
  const auto read_rows = [&](const TensorInfo& part, DType type, Range range, Index cols) {
    HostMatrix matrix = host_matrix(type, range.size(), cols);
    read(part, range.begin * matrix.row_bytes(), matrix.span());
    return matrix;
  };
  const HostMatrix factors = host_matrix(DType::f32, blocks.size(), across);
  convert(read_rows(scales, scales.type().value(), blocks, across), factors);
  const DType unit = packed_bits > 0 ? DType::i32 : DType::u8;
  const HostMatrix stored = read_rows(codes, unit, {first_row, first_row + target.rows}, codes.shape.back());
  const HostMatrix zeros = zero_points
                               ? read_rows(*zero_points, unit, {0, zero_points->bytes / size_of(unit) / across}, across)
                               : HostMatrix{};

  const ByteValues byte_values = values_of_bytes(codes.dtype == "F8_E4M3");
  const auto unpacked = [&](Index index, const auto& word_at) {
    return static_cast<float>(static_cast<int>(unpacked_code(index, packed_bits, word_at)) - (1 << (packed_bits - 1)));
  };
  std::vector<float> values(target.cols);
  for (Index row = 0; row < target.rows; ++row) {
    const Index block = block_of(first_row + row);
    const auto* bytes = stored.at<std::uint8_t>(row);
    const auto word_at = [words = stored.at<std::uint32_t>(row)](Index word) { return words[word]; };
    for (Index group = 0; group < across; ++group) {
      const float scale = *factors.at<float>(block - blocks.begin, group);
      const float zero = zeros.empty() ? 0
                         : packed_bits > 0
                             ? unpacked(block, [&](Index word) { return *zeros.at<std::uint32_t>(word, group); })
                             : byte_values[*zeros.at<std::uint8_t>(block, group)];
      const Index end = std::min((group + 1) * block_cols, target.cols);
      for (Index col = group * block_cols; col < end; ++col)
        values[col] = ((packed_bits > 0 ? unpacked(col, word_at) : byte_values[bytes[col]]) - zero) * scale;
    }
    convert(view_of(values), target.row_block({row, row + 1}));
  }
}

}  // namespace gptq
