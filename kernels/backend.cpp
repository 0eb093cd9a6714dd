#include "kernels/backend.h"

namespace gptq {

void Backend::reserve(Index bytes) {
  arena_.reset(0);
  synchronize();
  block_.reset();  // first, so that the two blocks never add up
  if (bytes > 0) block_ = acquire(bytes);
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

DevicePacked Backend::allocate_packed(Grid grid, Index inputs, Index outputs) {
  return {allocate(DType::i32, grid.words(inputs), outputs), allocate(DType::f16, grid.groups(inputs), outputs)};
}

HostPacked Backend::allocate_host_packed(Grid grid, Index inputs, Index outputs) {
  return {allocate_host(DType::i32, grid.words(inputs), outputs),
          allocate_host(DType::f16, grid.groups(inputs), outputs)};
}

DeviceMatrix Backend::copy_of(HostView source) {
  DeviceMatrix result = allocate(source.type, source.rows, source.cols);
  upload(source, result);
  return result;
}

}  // namespace gptq
