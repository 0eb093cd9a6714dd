#include "storage/output/checkpoint.h"

#include <spdlog/spdlog.h>

#include "storage/digest.h"
#include "storage/output/hdf5_file.h"

namespace gptq {
namespace {

constexpr const char* kFormatVersion = "1";
constexpr const char* kJobFile = "job.h5";
constexpr const char* kLockFile = "lock";

void check_version(const Hdf5File& file, const fs::path& path) {
  const std::string version = file.read_text("format_version");
  if (version != kFormatVersion)
    throw InputError("{} has format version {}, which needs a newer gptq-dist", path, version);
}

void check_same_job(const Json& recorded, const Json& settings, const fs::path& output) {
  std::vector<std::string> differences;
  for (const auto& [name, value] : settings.items()) {
    const Json before = recorded.value(name, Json());
    if (before != value)
      differences.push_back(fmt::format("{} was {} and is now {}", name, before.dump(), value.dump()));
  }
  if (differences.empty()) return;
  throw InputError(
      "{} holds another job: {}. Repeat that job's command to resume it, or choose another folder with -o.", output,
      fmt::join(differences, "; "));
}

Tokens read_list(const Hdf5File& file, const std::string& name) {
  Tokens list(file.columns_of(name));
  file.read_matrix(name, view_of(list));
  return list;
}

template <class Visit>
void for_each_matrix(const Stage& stage, const HostPackedView& packed, Visit visit) {
  for (const Linear& linear : stage.linears) {
    const HostPackedView part = packed.outputs(stage.outputs_of(linear));
    visit(linear.name + ".qweight", part.words);
    visit(linear.name + ".scales", part.scales);
  }
}

}  // namespace

std::string digest_of(const Samples& samples) {
  Digest digest;
  for (const Tokens& sample : samples) digest.add(std::to_string(sample.size())).add(std::as_bytes(std::span(sample)));
  return digest.hex();
}

Checkpoint::Checkpoint(const fs::path& output) : output_(output), folder_(output / "checkpoint") {
  if (!fs::exists(output)) return;
  if (!fs::is_directory(output)) throw InputError("the output {} is a file, not a folder", output);
  // Layers name their job too, so they are still of use when its record is lost.
  if (fs::exists(folder_ / kJobFile) || fs::exists(layer_file(0))) return;
  // Otherwise there may be only what a job makes before its record.
  for (const fs::path& entry : fs::directory_iterator(output)) {
    const bool ours = entry.filename() == folder_.filename() && fs::is_directory(entry) &&
                      (fs::is_empty(entry) || fs::exists(entry / kLockFile));
    if (!ours) {
      throw InputError("the output folder {} already holds something else ({}). Choose another with -o.", output,
                       entry.filename());
    }
  }
}

Index Checkpoint::bytes() const {
  Index total = 0;
  for (const auto& entry : fs::directory_iterator(folder_))
    total += entry.is_regular_file() ? static_cast<Index>(entry.file_size()) : 0;
  return total;
}

std::optional<Samples> Checkpoint::recall(const Json& settings) const {
  const fs::path path = folder_ / kJobFile;
  if (!fs::exists(path)) return std::nullopt;
  try {
    const Hdf5File file = Hdf5File::open(path);
    check_version(file, path);
    check_same_job(parse_json(file.read_text("settings"), path.string()), settings, output_);
    const Tokens tokens = read_list(file, "tokens");
    Samples samples;
    auto next = tokens.begin();
    for (const Token length : read_list(file, "lengths")) {
      if (length <= 0 || length > tokens.end() - next) throw DamagedFile("{} is damaged", path);
      samples.emplace_back(next, next + length);
      next += length;
    }
    return samples;
  } catch (const DamagedFile& error) {
    throw InputError(
        "{}, so we cannot tell which job it was. Delete that one file to go on: layers that belong to this job are "
        "kept.",
        error.what());
  }
}

void Checkpoint::lock() {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) throw InputError("cannot make the output folder {}: {}", output_, error.message());
  if (!lock_.emplace(File::open_for_writing(folder_ / kLockFile)).try_lock()) {
    throw InputError("another job is working in {}", output_);
  }
}

void Checkpoint::begin(const Json& settings, const Samples& samples) {
  fingerprint_ = Digest().add(settings.dump()).add(digest_of(samples)).hex();
  if (recall(settings)) return;
  if (fs::exists(layer_file(0))) check_origin(Hdf5File::open(layer_file(0)), 0);
  Tokens tokens;
  Tokens lengths;
  for (const Tokens& sample : samples) {
    tokens.insert(tokens.end(), sample.begin(), sample.end());
    lengths.push_back(static_cast<Token>(sample.size()));
  }
  Hdf5File::write_once(folder_ / kJobFile, [&](Hdf5File& file) {
    file.write_text("format_version", kFormatVersion);
    file.write_text("fingerprint", fingerprint_);
    file.write_text("settings", settings.dump());
    file.write_matrix("tokens", view_of(tokens));
    file.write_matrix("lengths", view_of(lengths));
  });
}

fs::path Checkpoint::layer_file(Index layer) const {
  return folder_ / fmt::format("layer-{:04}.h5", layer);
}

void Checkpoint::write_layer(Index layer, const std::vector<Stage>& stages, const QuantizedLayer& result) const {
  Hdf5File::write_once(layer_file(layer), [&](Hdf5File& file) {
    file.write_text("format_version", kFormatVersion);
    file.write_text("fingerprint", fingerprint_);
    file.write_text("layer", std::to_string(layer));
    file.write_text("damping", fmt::format("[{}]", fmt::join(result.damping, ", ")));
    for (std::size_t i = 0; i < stages.size(); ++i) {
      for_each_matrix(stages[i], result.stages[i].view(),
                      [&](const std::string& name, HostView part) { file.write_matrix(name, part); });
    }
  });
}

bool Checkpoint::read_layer(Index layer, const std::vector<Stage>& stages, QuantizedLayer& result) const {
  if (!fs::exists(layer_file(layer))) return false;
  try {
    for (std::size_t i = 0; i < stages.size(); ++i) read_stage(layer, stages[i], result.stages[i].view());
    return true;
  } catch (const DamagedFile& error) {
    spdlog::warn("{}; the work is redone from that layer on", error.what());
    return false;
  }
}

void Checkpoint::read_stage(Index layer, const Stage& stage, const HostPackedView& target) const {
  const Hdf5File file = Hdf5File::open(layer_file(layer));
  check_origin(file, layer);
  for_each_matrix(stage, target, [&](const std::string& name, HostView part) { file.read_matrix(name, part); });
}

void Checkpoint::check_origin(const Hdf5File& file, Index layer) const {
  const fs::path path = layer_file(layer);
  check_version(file, path);
  if (file.read_text("fingerprint") != fingerprint_) {
    throw InputError("{} belongs to another job. Choose another folder with -o, or delete {}.", path, folder_);
  }
  if (file.read_text("layer") != std::to_string(layer)) throw DamagedFile("{} holds another layer", path);
}

}  // namespace gptq
