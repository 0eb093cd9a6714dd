#include "kernels/core/backend.h"

#include "kernels/core/guards.h"

namespace gptq {

void Backend::set_in_use(Index offset, Index bytes, bool in_use) {
  if constexpr (kGuardBytes > 0)
    after_queued_work(std::bind_front(set_addressable, block_.get() + offset, bytes, in_use));
}

void Backend::reserve(Index bytes) {
  if (bytes > 0) bytes += 8 * kGuardBytes;  // for callers that add up a few matrices by hand
  arena_.reset(0);
  synchronize();
  if (bytes != reserved_) {
    block_.reset();  // first, so that the two blocks never add up
    reserved_ = 0;
    if (bytes > 0) block_ = acquire(bytes);
    reserved_ = bytes;
    set_in_use(0, bytes, false);
  }
  arena_.reset(bytes);
}

DeviceMatrix Backend::allocate(DType type, Index rows, Index cols) {
  const Index bytes = rows * cols * size_of(type);
  const Index offset = arena_.take(bytes + kGuardBytes);
  set_in_use(offset, bytes, true);
  const auto give_back = [this, offset, bytes](std::byte*) {
    set_in_use(offset, bytes, false);
    arena_.give_back(offset);
  };
  return {{block_.get() + offset, give_back}, type, rows, cols};
}

DeviceMatrix Backend::allocate_all() {
  return allocate(DType::u8, 1, reserved_ - kGuardBytes);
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
