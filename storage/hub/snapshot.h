#pragma once

#include "storage/io/model_files.h"

namespace gptq {

/// Whether the text has the form of "name" or "owner/name".
bool is_repository_id(const std::string& text);

/// One commit of a model on the hub. Files are downloaded into the hub's standard cache as they are needed.
/// Offline, or when the hub does not answer, it is whatever the cache holds of that revision.
std::unique_ptr<ModelFiles> open_snapshot(const std::string& repository, const std::string& revision);

}  // namespace gptq
