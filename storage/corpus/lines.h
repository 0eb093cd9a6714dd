#pragma once

#include <limits>
#include <memory>
#include <optional>

#include "storage/io/file.h"

struct gzFile_s;

namespace gptq {

/// A UTF-8 text file, gzipped or not, a line at a time. A byte order mark and carriage returns before newlines are
/// dropped.
class Lines {
 public:
  /// Only the lines that end within `limit` bytes of text are read.
  explicit Lines(const fs::path& path, Index limit = std::numeric_limits<Index>::max());

  /// The next line with its newline, if it has one. A very long line comes in pieces. Empty at the end. Valid until the
  /// next call.
  std::string_view next();

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// Such as "data.jsonl:12", for the line last returned.
  [[nodiscard]] std::string place() const;

 private:
  bool fill();

  fs::path path_;
  std::shared_ptr<gzFile_s> file_;
  Index limit_;
  std::string buffer_;
  std::size_t start_ = 0;  // of what has not been returned
  Index number_ = 0;
  bool in_line_ = false;  // after a piece that is not its last
};

}  // namespace gptq
