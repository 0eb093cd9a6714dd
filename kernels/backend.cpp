#include "kernels/backend.h"

namespace gptq {

void Backend::reserve(Index bytes) {
  arena_.reset(0);
  synchronize();
  if (bytes != reserved_) {
    block_.reset();  // first, so that the two blocks never add up
    reserved_ = 0;
    if (bytes > 0) block_ = acquire(bytes);
    reserved_ = bytes;
  }
  arena_.reset(bytes);
}

DeviceMatrix Backend::allocate(DType type, Index rows, Index cols) {
  const Index offset = arena_.take(rows * cols * size_of(type));
  return {{block_.get() + offset, [this, offset](std::byte*) { arena_.give_back(offset); }}, type, rows, cols};
}

DeviceMatrix Backend::allocate_operand(DType type, Index rows, Index cols) {
  constexpr Index kCacheLine = 64;
  const bool collides = traits().kind == DeviceKind::cpu && cols * size_of(type) % 1024 == 0;
  DeviceMatrix matrix = allocate(type, rows, cols + (collides ? kCacheLine / size_of(type) : 0));
  matrix.cols = cols;
  return matrix;
}

std::vector<float> Backend::values_of(DeviceView source) {
  std::vector<float> values(source.size());
  download(source.reshaped(1, source.size()), view_of(values));
  return values;
}

DeviceMatrix Backend::copy_of(HostView source) {
  DeviceMatrix result = allocate(source.type, source.rows, source.cols);
  upload(source, result);
  return result;
}

}  // namespace gptq
