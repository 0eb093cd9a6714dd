#include "kernels/core/error.h"
#include "storage/corpus/records.h"

namespace gptq {

std::unique_ptr<Records> open_parquet(const fs::path& path) {
  throw InputError(
      "{}: this build reads no Parquet. Install Apache Arrow's library (libparquet on conda-forge, or libparquet-dev "
      "from "
      "Arrow's own packages) and build again, or save the data as JSON Lines.",
      path);
}

}  // namespace gptq
