#pragma once

#include <array>
#include <cstdint>
#include <mutex>

#include "kernels/core/error.h"
#include "kernels/core/matrix.h"
#include "model/description/json.h"
#include "storage/io/file.h"

namespace gptq {

/// A file that HDF5 cannot read, or whose checksums do not match.
class DamagedFile : public Error {
 public:
  using Error::Error;
};

/// An HDF5 file of matrices and text attributes, all under checksums. Only one is open at a time, on any thread,
/// because the library is not always built to be thread-safe.
class Hdf5File {
 public:
  static Hdf5File open(const fs::path& path);
  static Hdf5File create(const fs::path& path) { return {path, true}; }

  Hdf5File(Hdf5File&& other) noexcept;
  Hdf5File& operator=(Hdf5File&&) = delete;
  ~Hdf5File();

  /// Closes a file that was written. Throws unless all of it has reached the system.
  void close();

  void write_text(const std::string& name, const std::string& text);
  [[nodiscard]] std::string read_text(const std::string& name) const;

  [[nodiscard]] OrderedJson read_json(const std::string& name) const {
    return parse_json<OrderedJson>(read_text(name), name);
  }

  /// An empty matrix is not stored.
  void write_matrix(const std::string& name, HostView matrix);
  /// The stored shape must be the target's.
  void read_matrix(const std::string& name, HostView target) const;
  /// The width of a stored matrix, or zero if it is not there.
  [[nodiscard]] Index columns_of(const std::string& name) const;

 private:
  class Handle;
  Hdf5File(const fs::path& path, bool writing);

  /// Passes on what HDF5 returned, or throws if that is an error.
  template <class Result>
  Result check(Result result) const;
  [[nodiscard]] Handle own(std::int64_t id) const;
  [[nodiscard]] Handle element_type(DType type) const;
  [[nodiscard]] Handle memory_space(HostView matrix) const;
  [[nodiscard]] std::array<Index, 2> shape_of(const Handle& dataset) const;

  std::unique_lock<std::mutex> lock_;
  fs::path path_;
  bool writing_;
  std::int64_t file_ = -1;
};

}  // namespace gptq
