#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "storage/io/file.h"

namespace gptq {

/// The files of a model, in a folder or on their way from the hub. Any thread may call.
class ModelFiles {
 public:
  virtual ~ModelFiles() = default;

  /// The folder or the hub id, for messages.
  [[nodiscard]] virtual std::string name() const = 0;
  /// The commit, for a model from the hub.
  [[nodiscard]] virtual std::string revision() const { return ""; }
  /// The model's files, as sorted relative paths.
  [[nodiscard]] virtual const std::vector<std::string>& list() const = 0;
  [[nodiscard]] bool has(const std::string& file) const { return std::ranges::binary_search(list(), file); }

  /// Waits until the file is whole and on this machine. Throws an InputError if the model has no such file, or
  /// if it has changed since the first call.
  fs::path path(const std::string& file);
  /// Starts to fetch files in the background, in this order.
  virtual void prefetch(const std::vector<std::string>& /*files*/) {}
  /// Ends every download, so that threads that wait for one can be joined. What has arrived is kept.
  virtual void cancel() {}
  /// Opens a file for reading its header, without waiting for all of it to arrive.
  virtual std::unique_ptr<Bytes> peek(const std::string& file);
  /// A hash of the file's contents, where one is known without reading them.
  virtual std::optional<std::string> content_id(const std::string& /*file*/) { return std::nullopt; }

 protected:
  void require(const std::string& file) const;
  virtual fs::path fetch(const std::string& file) = 0;
};

/// A folder if one exists at that path, and otherwise a hub id or a short name such as "falcon-40b".
std::unique_ptr<ModelFiles> open_model(const std::string& model, const std::string& revision);

/// The files under a folder, as `ModelFiles::list` gives them. Hidden folders are left out.
std::vector<std::string> list_files(const fs::path& folder);

/// Whether a path that someone else wrote stays inside the folder it is joined to.
bool stays_inside(const std::string& relative);

}  // namespace gptq
