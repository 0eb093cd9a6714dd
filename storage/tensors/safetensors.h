#pragma once

#include "storage/io/file.h"
#include "storage/tensors/tensor_info.h"

namespace gptq {

/// Reads and checks the header. The tensors' `file` is left empty.
TensorTable read_safetensors_header(const Bytes& file);

/// A safetensors file whose layout is fixed first, so that its tensors can be filled in any order.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const fs::path& path, TensorTable tensors);

  [[nodiscard]] const TensorTable& tensors() const { return tensors_; }
  [[nodiscard]] const File& file() const { return file_; }

  /// Writes part of a tensor, `offset` bytes into it.
  void write(const std::string& name, Index offset, std::span<const std::byte> bytes) const;

 private:
  File file_;
  TensorTable tensors_;
};

}  // namespace gptq
