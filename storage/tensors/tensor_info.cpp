#include "storage/tensors/tensor_info.h"

namespace gptq {
namespace {

struct ElementType {
  Index bytes;
  std::optional<DType> ours;
};

const std::map<std::string, ElementType>& element_types() {
  static const std::map<std::string, ElementType> types{{"F32", {4, DType::f32}},
                                                        {"F16", {2, DType::f16}},
                                                        {"BF16", {2, DType::bf16}},
                                                        {"I32", {4, DType::i32}},
                                                        {"U8", {1, DType::u8}},
                                                        {"BOOL", {1}},
                                                        {"I8", {1}},
                                                        {"F8_E4M3", {1}},
                                                        {"F8_E5M2", {1}},
                                                        {"I16", {2}},
                                                        {"U16", {2}},
                                                        {"U32", {4}},
                                                        {"I64", {8}},
                                                        {"U64", {8}},
                                                        {"F64", {8}},
                                                        {"C64", {8}}};
  return types;
}

}  // namespace

TensorInfo TensorInfo::of(DType type, const Shape& shape) {
  const auto found =
      std::ranges::find_if(element_types(), [&](const auto& entry) { return entry.second.ours == type; });
  return {found->first, shape, tensor_bytes(found->first, shape).value()};
}

std::optional<DType> TensorInfo::type() const {
  return element_types().at(dtype).ours;
}

std::optional<Index> tensor_bytes(const std::string& dtype, const Shape& shape) {
  constexpr Index kLargest = Index{1} << 56;
  const auto found = element_types().find(dtype);
  if (found == element_types().end()) return std::nullopt;
  Index bytes = found->second.bytes;
  for (const Index length : shape) {
    if (length < 0 || (length > 0 && bytes > kLargest / length)) return std::nullopt;
    bytes *= length;
  }
  return bytes;
}

std::optional<Index> stored_extent(const TensorInfo& tensor) {
  if (tensor.bytes == 0) return 0;
  Index extent = element_types().at(tensor.dtype).bytes;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    const auto reach = tensor_bytes(tensor.dtype, {tensor.shape[i] - 1, tensor.strides[i]});
    if (!reach) return std::nullopt;
    extent += *reach;
  }
  return extent;
}

std::string in_row_major_order(const TensorInfo& tensor, std::string_view stored) {
  const Index size = element_types().at(tensor.dtype).bytes;
  std::string ordered;
  ordered.reserve(tensor.bytes);
  for (Index element = 0; element < tensor.bytes / size; ++element) {
    Index place = 0;
    Index rest = element;
    for (std::size_t i = tensor.shape.size(); i-- > 0; rest /= tensor.shape[i])
      place += rest % tensor.shape[i] * tensor.strides[i];
    ordered += stored.substr(place * size, size);
  }
  return ordered;
}

Index bytes_in(const TensorTable& tensors) {
  Index bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.bytes;
  return bytes;
}

}  // namespace gptq
