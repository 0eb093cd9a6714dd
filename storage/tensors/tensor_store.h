#pragma once

#include <functional>
#include <mutex>

#include "kernels/core/matrix.h"
#include "storage/io/digest.h"
#include "storage/io/model_files.h"
#include "storage/tensors/encoding.h"

namespace gptq {

/// A model's tensors by name, whichever shards they lie in. Any thread may read.
class TensorStore {
 public:
  /// Reads and checks every shard's header, but no weights.
  explicit TensorStore(ModelFiles& files);

  /// Gives every tensor the name that `rename` returns, and drops it if that is empty.
  void rename(const std::function<std::string(const std::string&)>& rename);

  /// Removes a tensor from the table, and returns it.
  TensorInfo take(const std::string& name);
  /// Adds a float tensor whose parts were taken.
  void add_encoded(const std::string& name, DType type, const Encoding& encoding);

  [[nodiscard]] ModelFiles& files() const { return files_; }
  [[nodiscard]] const std::vector<std::string>& shards() const { return shards_; }
  [[nodiscard]] const TensorTable& table() const { return table_; }
  [[nodiscard]] bool has(const std::string& name) const { return table_.contains(name); }
  [[nodiscard]] const TensorInfo& info(const std::string& name) const;

  /// Fills the contiguous `target` with the elements from `first` on, converting between float types.
  /// A NaN or an infinity is an InputError.
  void read(const std::string& name, Index first, HostView target) const;

  /// Passes the tensor's bytes to `sink` in pieces, each with its offset. Floats are checked as above.
  using Sink = std::function<void(Index offset, std::span<const std::byte>)>;
  void stream(const std::string& name, const Sink& sink) const;

  void add_to(Digest& digest, const std::string& name) const;

  /// Tells these weights from others without reading a large model whole.
  /// A model of up to 2 GiB is read whole all the same, so that a NaN in it is found before any work.
  [[nodiscard]] std::string fingerprint() const;
  /// Whether `fingerprint` sees only parts of each tensor.
  [[nodiscard]] bool is_only_sampled() const;

 private:
  void read_bytes(const std::string& name, Index offset, std::span<std::byte> target) const;
  /// As they lie in the file. `name` is for messages.
  void read_stored(const std::string& name, const TensorInfo& tensor, Index offset, std::span<std::byte> target) const;
  void read_decoded(const std::string& name, Index offset, std::span<std::byte> target) const;
  /// A strided tensor, whole. The last one is kept, as it is asked for piece by piece.
  std::shared_ptr<const std::string> reordered(const std::string& name, const TensorInfo& tensor, const File& file,
                                               Index start) const;

  ModelFiles& files_;
  std::vector<std::string> shards_;
  TensorTable table_;
  mutable std::mutex reordering_;
  mutable std::string last_reordered_name_;
  mutable std::shared_ptr<const std::string> last_reordered_;
};

/// Whether a file holds weights or their index, in any format.
bool is_weight_file(const std::string& file);

}  // namespace gptq
