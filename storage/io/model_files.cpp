#include "storage/io/model_files.h"

#include <map>
#include <mutex>

#include "kernels/core/error.h"
#include "model/description/suggestion.h"
#include "storage/hub/snapshot.h"

namespace gptq {
namespace {

class Folder final : public ModelFiles {
 public:
  explicit Folder(const fs::path& folder) : folder_(folder), files_(list_files(folder)) {}

  [[nodiscard]] std::string name() const override { return folder_; }
  [[nodiscard]] const std::vector<std::string>& list() const override { return files_; }

 private:
  // Files are opened anew for each read, so one that is replaced would otherwise mix two models.
  fs::path fetch(const std::string& file) override {
    fs::path path = folder_ / file;
    const std::string stamp = stamp_of(path);
    const std::scoped_lock lock(mutex_);
    if (stamps_.try_emplace(file, stamp).first->second != stamp)
      throw InputError("{} has changed while it was in use. Nothing was written from its new contents.", path);
    return path;
  }

  fs::path folder_;
  std::vector<std::string> files_;
  std::mutex mutex_;
  std::map<std::string, std::string> stamps_;  // as each file was first seen
};

const std::map<std::string, std::string>& short_names() {
  static const std::map<std::string, std::string> names{
      {"falcon-180b", "tiiuae/falcon-180B"},
      {"falcon-40b", "tiiuae/falcon-40b"},
      {"falcon-40b-instruct", "tiiuae/falcon-40b-instruct"},
      {"falcon-7b", "tiiuae/falcon-7b"},
      {"falcon-7b-instruct", "tiiuae/falcon-7b-instruct"},
      {"smollm2-135m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"},
      {"smollm2-360m-instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"},
  };
  return names;
}

std::string full_name(const std::string& model) {
  const auto found = short_names().find(lower_case(model));
  return found == short_names().end() ? model : found->second;
}

/// The models that are known by name, and the folders beside the one that was named.
std::vector<std::string> names_like(const fs::path& model) {
  std::vector<std::string> names;
  for (const auto& [brief, full] : short_names()) names.insert(names.end(), {brief, full});
  std::error_code missing;
  for (const fs::path& folder : fs::directory_iterator(model.has_parent_path() ? model.parent_path() : ".", missing)) {
    if (fs::exists(folder / "config.json", missing)) names.push_back(model.parent_path() / folder.filename());
  }
  return names;
}

}  // namespace

void ModelFiles::require(const std::string& file) const {
  if (!has(file)) throw InputError("{} has no {}", name(), file);
}

fs::path ModelFiles::path(const std::string& file) {
  require(file);
  return fetch(file);
}

std::unique_ptr<Bytes> ModelFiles::peek(const std::string& file) {
  return std::make_unique<File>(File::open(path(file)));
}

std::unique_ptr<ModelFiles> open_model(const std::string& model, const std::string& revision) {
  if (fs::is_directory(model)) return std::make_unique<Folder>(model);
  if (fs::exists(model)) throw InputError("{} is a file. Name the model's folder, the one with config.json.", model);
  try {
    if (!is_repository_id(full_name(model))) throw InputError("{}: no such folder.", model);
    return open_snapshot(full_name(model), revision);
  } catch (const InputError& error) {
    const std::vector<std::string> names = names_like(model);
    throw InputError("{}{}", error.what(),
                     std::ranges::contains(names, full_name(model)) ? "" : suggestion(model, names));
  }
}

std::vector<std::string> list_files(const fs::path& folder) {
  constexpr int kDeepest = 2;  // a folder given by mistake, such as a home, must not take minutes
  std::vector<std::string> files;
  std::error_code error;
  auto entry = fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied, error);
  if (error) throw InputError("cannot read {}: {}", folder, error.message());
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    if (!entry->is_directory(error)) {
      files.push_back(entry->path().lexically_relative(folder));
    } else if (entry.depth() + 1 >= kDeepest || entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    }
  }
  std::ranges::sort(files);
  return files;
}

bool stays_inside(const std::string& relative) {
  const fs::path path(relative);
  return path.is_relative() && path.has_filename() && !relative.contains('\0') &&
         std::ranges::none_of(path, [](const fs::path& part) { return part == ".." || part == "."; });
}

}  // namespace gptq
