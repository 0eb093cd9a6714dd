#pragma once

#include <map>
#include <optional>
#include <set>

#include "model/description/json.h"
#include "storage/io/file.h"

namespace gptq {

/// The record of what we wrote into a model's folder. It tells our files from the user's, and a whole model from a
/// damaged one, also once the checkpoint is deleted. docs/checkpoints.md describes its file.
struct Manifest {
  static constexpr const char* kFile = ".gptq-dist.json";

  OrderedJson job;                           ///< What the model was made from. It must hold no private paths.
  std::map<std::string, std::string> files;  ///< The digest of each, by its relative path.
  std::set<std::string> documents;           ///< Those of them that no loader reads, which the user may edit.

  /// Empty if the folder has none, or a damaged one.
  static std::optional<Manifest> of(const fs::path& folder);

  /// The first file that is missing, or that is no document and has changed.
  [[nodiscard]] std::optional<std::string> damaged_file(const fs::path& folder) const;
};

/// Moves all files of `staged` into `output` in place of any model there, config.json last, and records them.
/// Nothing that the user made or changed is lost. An edited document stays, and ours gets ".new" after its name.
/// Any other such file that is in the way gets ".~1~" after its own.
void publish_folder(const fs::path& staged, const fs::path& output, OrderedJson job,
                    const std::set<std::string>& documents);

}  // namespace gptq
