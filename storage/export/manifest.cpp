#include "storage/export/manifest.h"

#include <spdlog/spdlog.h>

#include <future>
#include <ranges>
#include <regex>

#include "kernels/core/error.h"
#include "storage/io/digest.h"
#include "storage/io/model_files.h"

namespace gptq {
namespace {

constexpr int kManifestVersion = 1;
constexpr const char* kConfig = "config.json";

using Digests = std::map<std::string, std::string>;

/// The digests of those of the files that exist. Shards are large, so several are read at once.
Digests digests_of(const fs::path& folder, const std::set<std::string>& names) {
  constexpr int kTogether = 8;
  Digests digests;
  for (const auto& group : names | std::views::chunk(kTogether)) {
    std::map<std::string, std::future<std::string>> running;
    for (const std::string& name : group) {
      if (fs::is_regular_file(folder / name)) running[name] = std::async(digest_of_file, folder / name);
    }
    for (auto& [name, digest] : running) digests[name] = digest.get();
  }
  return digests;
}

std::set<std::string> names_in(const Digests& digests) {
  return std::ranges::to<std::set>(std::views::keys(digests));
}

bool holds(const Digests& digests, const std::string& name, const std::string& digest) {
  const auto found = digests.find(name);
  return found != digests.end() && found->second == digest;
}

/// Whether a loader would take the file for part of the model, and so it cannot stay beside another one.
bool names_weights(const std::string& file) {
  static const std::regex pattern(R"(model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?|quantize_config\.json)");
  return std::regex_match(file, pattern);
}

void set_aside(const fs::path& file) {
  fs::path backup;
  for (int number = 1; backup.empty() || fs::exists(backup); ++number) backup = fmt::format("{}.~{}~", file, number);
  fs::rename(file, backup);
  File::folder_of(file).sync();
  spdlog::warn("{} is not as gptq-dist wrote it, so it is kept as {}", file, backup.filename());
}

}  // namespace

std::optional<Manifest> Manifest::of(const fs::path& folder) {
  const fs::path path = folder / kFile;
  if (!fs::exists(path)) return std::nullopt;
  int version = 0;
  try {
    const auto json = parse_json<OrderedJson>(read_file(path), path.string());
    version = json.at("format_version");
    Manifest manifest{json.at("job"), json.at("files"), json.at("documents")};
    // Its names decide what is deleted, and the folder may have come from someone else.
    if (version == kManifestVersion && std::ranges::all_of(std::views::keys(manifest.files), stays_inside))
      return manifest;
  } catch (const std::exception&) {  // Ignored: with no record, every file counts as the user's
  }
  if (version > kManifestVersion)
    throw InputError("{} has format version {}, which needs a newer gptq-dist", path, version);
  return std::nullopt;
}

std::optional<std::string> Manifest::damaged_file(const fs::path& folder) const {
  const Digests found = digests_of(folder, names_in(files));
  for (const auto& [name, digest] : files) {
    if (documents.contains(name) ? !found.contains(name) : !holds(found, name, digest)) return name;
  }
  return std::nullopt;
}

void publish_folder(const fs::path& staged, const fs::path& output, OrderedJson job,
                    const std::set<std::string>& documents) {
  std::set<std::string> names = std::ranges::to<std::set>(list_files(staged));
  auto digesting = std::async(std::launch::async, digests_of, staged, names);
  for (const std::string& name : names)
    File::open(staged / name).sync();  // a full disk shows before the old model goes
  Digests fresh = digesting.get();

  const Digests ours = Manifest::of(output).value_or(Manifest{}).files;
  names.merge(names_in(ours));
  names.insert_range(list_files(output) | std::views::filter(names_weights));
  for (const std::string& document : documents) names.insert(document + ".new");
  Digests present = digests_of(output, names);
  const auto is_expendable = [&](const std::string& name) {
    return holds(ours, name, present.at(name)) || holds(fresh, name, present.at(name));
  };

  std::set<std::string> written_documents;
  for (std::string document : documents) {
    if (present.contains(document) && !is_expendable(document)) {
      spdlog::warn("{} has been edited, so the new one is {}.new", output / document, document);
      present.erase(document);
      fs::rename(staged / document, staged / (document + ".new"));
      auto entry = fresh.extract(document);
      entry.key() = document += ".new";
      fresh.insert(std::move(entry));
    }
    written_documents.insert(document);
  }
  const OrderedJson manifest{{"format_version", kManifestVersion},
                             {"job", std::move(job)},
                             {"files", fresh},
                             {"documents", written_documents}};
  write_file(staged / Manifest::kFile, manifest.dump(2) + '\n');
  File::open(staged / Manifest::kFile).sync();

  // config.json goes first and comes last, so that what is there meanwhile does not look like a model.
  const auto clear = [&](const std::string& name) {
    is_expendable(name) ? remove_durably(output / name) : set_aside(output / name);
  };
  const auto bring = [&](const std::string& name) {
    fs::create_directories((output / name).parent_path());
    publish(staged / name, output / name);
  };
  const auto is_not_config = std::views::filter([](const std::string& name) { return name != kConfig; });
  if (present.contains(kConfig)) clear(kConfig);
  std::ranges::for_each(std::views::keys(present) | is_not_config, clear);
  bring(Manifest::kFile);
  std::ranges::for_each(std::views::keys(fresh) | is_not_config, bring);
  bring(kConfig);
}

}  // namespace gptq
