#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/core/index.h"

namespace gptq {

enum class DType : std::uint8_t { f32, f16, bf16, i32, u8 };

constexpr Index size_of(DType type) {
  if (type == DType::u8) return 1;
  return type == DType::f16 || type == DType::bf16 ? 2 : 4;
}

constexpr std::string_view name_of(DType type) {
  switch (type) {
    case DType::f32: return "float32";
    case DType::f16: return "float16";
    case DType::bf16: return "bfloat16";
    case DType::i32: return "int32";
    case DType::u8: return "uint8";
  }
  return {};
}

/// f32 for any name but those of the 16-bit types.
constexpr DType float_type_named(std::string_view name) {
  return name == name_of(DType::bf16) ? DType::bf16 : name == name_of(DType::f16) ? DType::f16 : DType::f32;
}

}  // namespace gptq
