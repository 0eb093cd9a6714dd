#pragma once

#include "model/description/json.h"
#include "storage/corpus/lines.h"

namespace gptq {

/// One file, read once and in order, in memory that follows its largest record.
class Records {
 public:
  virtual ~Records() = default;

  /// An object, or of plain text a string as Lines::next gives it. Nothing at the end.
  virtual std::optional<Json> next() = 0;
  /// Such as "data.jsonl:12", for the record last returned.
  [[nodiscard]] virtual std::string place() const = 0;
};

/// Plain text, JSON Lines, or JSON: a list of objects, or one. An object that would not fit in `memory` is refused.
std::unique_ptr<Records> open_records(Lines lines, Index memory);

/// Opens a Parquet file. A build without Apache Arrow throws an InputError that says how to get it.
std::unique_ptr<Records> open_parquet(const fs::path& path);

/// A file's extension in lower case, without ".gz".
std::string ending_of(const fs::path& path);

}  // namespace gptq
