#pragma once

#include "kernels/core/arena.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace gptq {

// All matrices lie in one block, where AddressSanitizer would not see one overrun into the next. So in such a build
// only the matrices in use may be touched, and a gap follows each. A block must be made addressable again before it is
// unmapped, or the next mapping in its place would inherit the guards.
#ifdef __SANITIZE_ADDRESS__
inline constexpr Index kGuardBytes = Arena::kAlignment;
inline void set_addressable(const void* start, Index bytes, bool addressable) {
  (addressable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(start, bytes);
}
#else
inline constexpr Index kGuardBytes = 0;
inline void set_addressable(const void* /*start*/, Index /*bytes*/, bool /*addressable*/) {}
#endif

}  // namespace gptq
