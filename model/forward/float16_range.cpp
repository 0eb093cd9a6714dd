#include "model/forward/float16_range.h"

#include <cmath>

namespace gptq {

Float16Range::Float16Range(Backend& backend) : backend_(backend), squares_(backend.allocate(DType::f32, 1, 4096)) {
  backend.zero(squares_);
}

void Float16Range::note(DeviceView values) {
  for (const Range cols : pieces_of({0, values.cols}, squares_.cols)) {
    for (const Range rows : backend_.traits().cached_slabs(values.rows, cols.size())) {
      const DeviceMatrix narrow = backend_.allocate_operand(DType::f16, rows.size(), cols.size());
      backend_.copy(values.block(rows, cols), narrow);
      backend_.add_column_squares(narrow, squares_.col_block({0, cols.size()}));
    }
  }
}

bool Float16Range::was_exceeded() const {
  return !std::ranges::all_of(backend_.values_of(squares_), [](float sum) { return std::isfinite(sum); });
}

}  // namespace gptq
