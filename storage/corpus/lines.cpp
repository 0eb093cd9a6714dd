#include "storage/corpus/lines.h"

#include <zlib.h>

#include <system_error>

#include "kernels/core/activity.h"
#include "kernels/core/error.h"
#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

constexpr Index kReadBytes = 256 * Index{1024};
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// A pipe's writer may take any time, so the watchdog must not take that for a file system that hangs.
template <class Call>
auto with_patience_for_pipes(const fs::path& path, Call call) {
  std::optional<Wait> wait;
  if (std::error_code unknown; fs::is_other(path, unknown)) wait.emplace(Awaited::input);
  return call();
}

}  // namespace

Lines::Lines(const fs::path& path, Index limit)
    : path_(path),
      file_(with_patience_for_pipes(path, [&] { return gzopen(path.c_str(), "rbe"); }), gzclose),
      limit_(limit) {
  if (!file_) throw InputError("cannot read {}: {}", path, std::generic_category().message(errno));
}

bool Lines::fill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const Index kept = std::ssize(buffer_);
  if (limit_ == 0) {
    buffer_.clear();  // a line that the limit cuts
    return false;
  }
  const Index wanted = std::min(kReadBytes, limit_);
  buffer_.resize(kept + wanted);
  const int count = with_patience_for_pipes(path_, [&] { return gzread(file_.get(), &buffer_[kept], wanted); });
  int status = Z_OK;
  const char* message = gzerror(file_.get(), &status);
  if (count < wanted && status != Z_OK) throw InputError("cannot read {}", message);  // zlib names the file
  buffer_.resize(kept + count);
  limit_ -= count;
  return count > 0;
}

std::string_view Lines::next() {
  const bool is_first = number_ == 0;
  if (!in_line_) ++number_;
  std::size_t end = buffer_.find('\n', start_);
  const auto is_long = [&] { return buffer_.size() - start_ > 2 * kReadBytes; };
  while (end == std::string::npos && !is_long()) {
    const std::size_t searched = buffer_.size() - start_;
    if (!fill()) break;
    end = buffer_.find('\n', searched);
  }
  in_line_ = end == std::string::npos && is_long();
  end = in_line_ ? character_start(buffer_, start_ + kReadBytes) : end == std::string::npos ? buffer_.size() : end + 1;
  std::string_view line = std::string_view(buffer_).substr(start_, end - start_);
  start_ = end;

  if (is_first && line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  if (line.ends_with("\r\n")) {
    buffer_[end - 2] = '\n';
    line.remove_suffix(1);
  }
  if (!is_utf8(line) || line.contains('\0')) {
    throw InputError("{}: this is not UTF-8 text. Save the file as UTF-8.", place());
  }
  return line;
}

std::string Lines::place() const {
  return fmt::format("{}:{}", path_, number_);
}

}  // namespace gptq
