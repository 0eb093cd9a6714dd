#pragma once

// What a quantized model takes over from its source, beside the weights and the config. A source's folder often holds
// training data, logs and optimizer states too, so only what is known to belong to a model is taken.

#include <set>

#include "model/description/json.h"
#include "storage/io/model_files.h"

namespace gptq {

std::vector<std::string> side_files(const ModelFiles& files);

/// A digest that changes whenever one of those files does.
std::string digest_of_side_files(ModelFiles& files);
/// A digest of only the files that say which token a piece of text is.
std::string digest_of_vocabulary(ModelFiles& files);

/// Copies them into `target` with their permissions, and logs what is left behind. One whose name is in `taken` gets
/// "source-" in front.
void copy_side_files(ModelFiles& files, const fs::path& target, const std::set<std::string>& taken);

/// Removes the keys in which transformers notes where a model was loaded from. Returns whether there were any.
bool drop_local_paths(OrderedJson& config);

/// Takes from the group and from others what they may not do with `source`. For a folder, that includes entering it.
void restrict_like(const fs::path& target, const fs::path& source);

}  // namespace gptq
