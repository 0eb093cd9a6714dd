#include "storage/checkpoint/checkpoint.h"

#include <spdlog/spdlog.h>

#include <regex>

#include "storage/export/manifest.h"

namespace gptq {
namespace {

constexpr const char* kFormatVersion = "1";
constexpr const char* kJobFile = "job.h5";
constexpr const char* kSurveyFile = "survey.h5";
constexpr const char* kLockFile = "lock";
constexpr const char* kLayer = "layer";
constexpr const char* kStates = "states";
constexpr const char* kSurveyStates = "survey";

fs::path draft_of(const fs::path& path) {
  return path.string() + ".part";
}

void check_version(const Hdf5File& file, const fs::path& path) {
  const std::string version = file.read_text("format_version");
  if (version != kFormatVersion)
    throw InputError("{} has format version {}, which needs a newer gptq-dist", path, version);
}

template <class Visit>
void for_each_matrix(const HostStage& tensors, Visit visit) {
  const Stage& stage = tensors.stage;
  visit(stage.linears[0].name + ".vectors", tensors.vectors);
  if (tensors.layout.grid) visit(stage.linears[0].name + ".g_idx", tensors.packed().groups);
  if (tensors.layout.grid) visit(stage.linears[0].name + ".input_levels", tensors.packed().input_levels);
  for (const Linear& linear : stage.linears) {
    if (tensors.layout.grid) {
      const HostPacked part = tensors.packed().outputs(stage.outputs_of(linear));
      visit(linear.name + ".qweight", part.words);
      visit(linear.name + ".scales", part.scales);
      visit(linear.name + ".zeros", part.zeros);
    } else {
      visit(linear.name + ".weight", tensors.dense().row_block(stage.outputs_of(linear)));
    }
  }
}

void read_into(const Hdf5File& file, const HostStage& target) {
  for_each_matrix(target, [&](const std::string& name, HostView part) { file.read_matrix(name, part); });
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& output) : output_(output), folder_(output / "checkpoint"), states_(kStates) {
  if (!fs::exists(output)) return;
  if (!fs::is_directory(output)) throw InputError("the output {} is a file, not a folder", output);
  // Layers name their job too, so they are still of use when its record is lost.
  if (fs::exists(folder_ / kJobFile) || !numbers_of(kLayer).empty()) return;
  if (Manifest::of(output)) return;  // a finished job, whose checkpoint was deleted
  // Otherwise there may be only what a job makes before its record.
  const bool begun = fs::exists(folder_ / kLockFile);
  for (const fs::path& entry : fs::directory_iterator(output)) {
    const bool ours = entry == folder_ ? begun || (fs::is_directory(entry) && fs::is_empty(entry))
                                       : begun && entry.filename() == ".gitignore";
    if (!ours) {
      throw InputError("the output folder {} already holds something else ({}). Choose another with -o.", output,
                       entry.filename());
    }
  }
}

std::vector<Index> Checkpoint::numbers_of(std::string_view kind) const {
  const std::regex pattern(fmt::format(R"({}-(\d{{4}})\.h5)", kind));
  std::vector<Index> numbers;
  std::error_code missing;
  for (const fs::path& entry : fs::directory_iterator(folder_, missing)) {
    const std::string name = entry.filename();
    if (std::smatch found; std::regex_match(name, found, pattern)) numbers.push_back(std::stoi(found[1]));
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

fs::path Checkpoint::file_of(std::string_view kind, Index number) const {
  return folder_ / fmt::format("{}-{:04}.h5", kind, number);
}

Index Checkpoint::bytes() const {
  Index total = 0;
  for (const Index layer : numbers_of(kLayer)) total += static_cast<Index>(fs::file_size(file_of(kLayer, layer)));
  return total;
}

std::optional<std::string> Checkpoint::holder() const {
  return FolderLock::holder_of(folder_ / kLockFile);
}

std::optional<JobRecord> Checkpoint::recall() {
  const fs::path path = folder_ / (fs::exists(folder_ / kJobFile) ? kJobFile : kSurveyFile);
  if (!fs::exists(path)) return std::nullopt;
  try {
    const Hdf5File file = Hdf5File::open(path);
    check_version(file, path);
    JobRecord job = read_job(file);
    if (file.read_text("fingerprint") != fingerprint_of(job)) throw DamagedFile("{} is damaged", path);
    fingerprint_ = fingerprint_of(job);
    return job;
  } catch (const DamagedFile& error) {
    if (!lock_) spdlog::warn("{}", error.what());
    return std::nullopt;
  }
}

void Checkpoint::lock() {
  if (lock_) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) throw InputError("cannot make the output folder {}: {}", output_, error.message());
  lock_.emplace(folder_ / kLockFile);
}

void Checkpoint::begin(const JobRecord& job) {
  const std::optional<JobRecord> recorded = recall();
  if (recorded) check_same_job(recorded->settings, job.settings, output_);
  const bool is_new = !recorded || fingerprint_ != fingerprint_of(job) || recorded->passes_left() != job.passes_left();
  if (is_new && recorded && !recorded->awaits_sensitivity_pass())
    throw InputError("another job has just worked in {}. Run the command again.", output_);
  fingerprint_ = fingerprint_of(job);
  states_ = job.awaits_sensitivity_pass() ? kSurveyStates : kStates;
  if (is_new) check_unrecorded_work(job);
  // Both git and the hub's upload honour it. The checkpoint is large, and holds the calibration text.
  if (!fs::exists(output_ / ".gitignore")) publish_contents(output_ / ".gitignore", "/checkpoint/\n", folder_);
  if (is_new && job.awaits_sensitivity_pass()) {
    discard(kSurveyStates);
    remove_durably(folder_ / kJobFile);  // a damaged one would hide the sensitivity pass's record
  }
  if (is_new) record(job);
  if (job.awaits_sensitivity_pass()) return;
  discard(kSurveyStates);
  fs::remove(folder_ / kSurveyFile);
}

void Checkpoint::record(const JobRecord& job) const {
  const fs::path path = folder_ / (job.awaits_sensitivity_pass() ? kSurveyFile : kJobFile);
  Hdf5File file = create_draft(path, std::nullopt);
  write_job(file, job);
  file.close();
  publish_draft(path);
}

void Checkpoint::discard(std::string_view states) const {
  for (const Index number : numbers_of(states)) remove_durably(file_of(states, number));
}

// With no record, any sound layer tells whose work this is, and so does a model's manifest. Without either, a model
// that is there must not be replaced.
void Checkpoint::check_unrecorded_work(const JobRecord& job) const {
  for (const Index layer : numbers_of(kLayer)) {
    try {
      return open_checked(kLayer, layer).close();
    } catch (const DamagedFile&) {  // Ignored: it is named when its turn comes
    }
  }
  if (const auto manifest = Manifest::of(output_))
    return check_same_job(manifest->job.value("settings", OrderedJson::object()), job.settings, output_);
  if (fs::exists(output_ / "config.json"))
    throw InputError("{} holds a model, but no sound record of its job. Choose another folder with -o.", output_);
}

Hdf5File Checkpoint::create_draft(const fs::path& path, std::optional<Index> layer) const {
  lock_.value().check();
  Hdf5File file = Hdf5File::create(draft_of(path));
  file.write_text("format_version", kFormatVersion);
  file.write_text("fingerprint", fingerprint_);
  if (layer) file.write_text("layer", std::to_string(*layer));
  return file;
}

void Checkpoint::publish_draft(const fs::path& path) const {
  lock_.value().check();
  publish(draft_of(path), path);
}

Hdf5File Checkpoint::open_checked(std::string_view kind, Index layer) const {
  const fs::path path = file_of(kind, layer);
  Hdf5File file = Hdf5File::open(path);
  check_version(file, path);
  if (file.read_text("fingerprint") != fingerprint_) {
    throw InputError("{} belongs to another job. Choose another folder with -o, or delete {}.", path, folder_);
  }
  if (file.read_text("layer") != std::to_string(layer)) throw DamagedFile("{} holds another layer", path);
  return file;
}

void Checkpoint::write_layer(Index layer, std::span<const HostStage> stages, const OrderedJson& report) const {
  {
    Hdf5File file = create_draft(file_of(kLayer, layer), layer);
    file.write_text("report", report.dump());
    for (const HostStage& stage : stages)
      for_each_matrix(stage, [&](const std::string& name, HostView part) { file.write_matrix(name, part); });
    file.close();
  }
  publish_draft(file_of(kLayer, layer));
}

std::optional<OrderedJson> Checkpoint::read_layer(Index layer, std::span<const HostStage> stages) const {
  if (!fs::exists(file_of(kLayer, layer))) return std::nullopt;
  try {
    const Hdf5File file = open_checked(kLayer, layer);
    for (const HostStage& stage : stages) read_into(file, stage);
    return file.read_json("report");
  } catch (const DamagedFile& error) {
    spdlog::warn("{}, so the work has to be redone from there on", error.what());
    return std::nullopt;
  }
}

void Checkpoint::read_stage(const HostStage& target) const {
  read_into(open_checked(kLayer, target.stage.layer), target);
}

// The latest layer goes first, so that whatever a kill leaves still follows from the layers before it.
void Checkpoint::discard_from(Index layer) const {
  for (const Index number : numbers_of(kStates)) {
    if (number > layer) remove_durably(file_of(kStates, number));
  }
  for (const Index number : numbers_of(kLayer)) {
    if (number >= layer) remove_durably(file_of(kLayer, number));
  }
}

Hdf5File Checkpoint::draft_states(Index layer) const {
  return create_draft(folder_ / kStates, layer);
}

void Checkpoint::keep_states(Index layer) const {
  lock_.value().check();
  publish(draft_of(folder_ / kStates), file_of(states_, layer));
  for (const Index number : numbers_of(states_)) {
    if (number != layer) fs::remove(file_of(states_, number));
  }
}

void Checkpoint::discard_states() const {
  fs::remove(draft_of(folder_ / kStates));
  discard(states_);
}

Index Checkpoint::newest_states(const std::function<void(const Hdf5File&)>& verify) const {
  for (const Index layer : numbers_of(states_)) {
    try {
      verify(open_states(layer));
      return layer;
    } catch (const DamagedFile& error) {
      spdlog::warn("{}, so more layers are replayed", error.what());
    }
  }
  return 0;
}

Hdf5File Checkpoint::open_states(Index layer) const {
  return open_checked(states_, layer);
}

}  // namespace gptq
