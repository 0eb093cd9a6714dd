#include "storage/output/checkpoint.h"

#include <spdlog/spdlog.h>

#include <regex>

#include "storage/digest.h"

namespace gptq {
namespace {

constexpr const char* kFormatVersion = "1";
constexpr const char* kJobFile = "job.h5";
constexpr const char* kLockFile = "lock";
constexpr const char* kLayer = "layer";
constexpr const char* kStates = "states";

fs::path draft_of(const fs::path& path) {
  return path.string() + ".part";
}

void check_version(const Hdf5File& file, const fs::path& path) {
  const std::string version = file.read_text("format_version");
  if (version != kFormatVersion)
    throw InputError("{} has format version {}, which needs a newer gptq-dist", path, version);
}

OrderedJson read_json(const Hdf5File& file, const std::string& name) {
  return parse_json<OrderedJson>(file.read_text(name), name);
}

void write_samples(Hdf5File& file, const std::string& prefix, const Samples& samples) {
  Tokens tokens;
  Tokens lengths;
  for (const Tokens& sample : samples) {
    tokens.insert(tokens.end(), sample.begin(), sample.end());
    lengths.push_back(static_cast<Token>(sample.size()));
  }
  file.write_matrix(prefix + "tokens", view_of(tokens));
  file.write_matrix(prefix + "lengths", view_of(lengths));
}

Samples read_samples(const Hdf5File& file, const std::string& prefix) {
  const auto read_list = [&](const std::string& name) {
    Tokens list(file.columns_of(prefix + name));
    file.read_matrix(prefix + name, view_of(list));
    return list;
  };
  const Tokens tokens = read_list("tokens");
  Samples samples;
  auto next = tokens.begin();
  for (const Token length : read_list("lengths")) {
    if (length <= 0 || length > tokens.end() - next) break;  // the fingerprint then shows the damage
    samples.emplace_back(next, next + length);
    next += length;
  }
  return samples;
}

std::string fingerprint_of(const JobRecord& job) {
  return Digest()
      .add(Json(job.settings).dump())
      .add(OrderedJson(job.form).dump())
      .add(digest_of(job.samples))
      .add(digest_of(job.held_out))
      .hex();
}

template <class Visit>
void for_each_matrix(const HostStage& tensors, Visit visit) {
  const Stage& stage = tensors.stage;
  visit(stage.linears[0].name + ".vectors", tensors.vectors);
  if (tensors.form.grid) visit(stage.linears[0].name + ".g_idx", tensors.packed().groups);
  if (tensors.form.grid) visit(stage.linears[0].name + ".input_levels", tensors.packed().input_levels);
  for (const Linear& linear : stage.linears) {
    if (tensors.form.grid) {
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

void to_json(OrderedJson& json, const JobRecord& job) {
  json = {job.settings, job.about, job.form, job.samples, job.held_out};
}

void from_json(const OrderedJson& json, JobRecord& job) {
  job = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)};
}

std::string digest_of(const Samples& samples) {
  Digest digest;
  for (const Tokens& sample : samples) digest.add(std::to_string(sample.size())).add(std::as_bytes(std::span(sample)));
  return digest.hex();
}

void check_same_job(const OrderedJson& recorded, const OrderedJson& settings, const fs::path& output) {
  OrderedJson either = recorded;
  either.update(settings);
  std::vector<std::string> differences;
  for (const auto& entry : either.items()) {
    const auto shown = [&](const OrderedJson& job) {
      return job.contains(entry.key()) ? job[entry.key()].dump() : "not given";
    };
    if (shown(recorded) != shown(settings))
      differences.push_back(fmt::format("{} was {} and is now {}", entry.key(), shown(recorded), shown(settings)));
  }
  if (differences.empty()) return;
  throw InputError(
      "{} holds another job: {}. Repeat that job's command to resume it, or choose another folder with -o.", output,
      fmt::join(differences, "; "));
}

Checkpoint::Checkpoint(const fs::path& output) : output_(output), folder_(output / "checkpoint") {
  if (!fs::exists(output)) return;
  if (!fs::is_directory(output)) throw InputError("the output {} is a file, not a folder", output);
  // Layers name their job too, so they are still of use when its record is lost.
  if (fs::exists(folder_ / kJobFile) || !numbers_of(kLayer).empty()) return;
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
  const fs::path path = folder_ / kJobFile;
  if (!fs::exists(path)) return std::nullopt;
  try {
    const Hdf5File file = Hdf5File::open(path);
    check_version(file, path);
    JobRecord job{read_json(file, "settings"), read_json(file, "about"), read_json(file, "form"),
                  read_samples(file, ""), read_samples(file, "held_out_")};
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
  if (recorded) {
    check_same_job(recorded->settings, job.settings, output_);
    if (fingerprint_ != fingerprint_of(job))
      throw InputError("another job has just worked in {}. Run the command again.", output_);
  } else {
    fingerprint_ = fingerprint_of(job);
    check_unrecorded_work();
  }
  // Both git and the hub's upload honour it. The checkpoint is large, and holds the calibration text.
  if (!fs::exists(output_ / ".gitignore")) publish_contents(output_ / ".gitignore", "/checkpoint/\n", folder_);
  if (recorded) return;
  Hdf5File file = create_draft(folder_ / kJobFile, std::nullopt);
  file.write_text("settings", job.settings.dump());
  file.write_text("about", job.about.dump());
  file.write_text("form", OrderedJson(job.form).dump());
  write_samples(file, "", job.samples);
  write_samples(file, "held_out_", job.held_out);
  file.close();
  publish_draft(folder_ / kJobFile);
}

// With no record, any sound layer tells whose work this is. Without one, a model that is there must not be replaced.
void Checkpoint::check_unrecorded_work() const {
  for (const Index layer : numbers_of(kLayer)) {
    try {
      return open_checked(kLayer, layer).close();
    } catch (const DamagedFile&) {  // named when its turn comes
    }
  }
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
    return read_json(file, "report");
  } catch (const DamagedFile& error) {
    spdlog::warn("{}, so the work has to be redone from there on", error.what());
    return std::nullopt;
  }
}

void Checkpoint::read_stage(const HostStage& target) const {
  read_into(open_checked(kLayer, target.stage.layer), target);
}

// The latest first: whatever a kill leaves must still follow from what is before it.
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
  publish(draft_of(folder_ / kStates), file_of(kStates, layer));
  for (const Index number : numbers_of(kStates)) {
    if (number != layer) fs::remove(file_of(kStates, number));
  }
}

void Checkpoint::discard_states() const {
  fs::remove(draft_of(folder_ / kStates));
  for (const Index number : numbers_of(kStates)) fs::remove(file_of(kStates, number));
}

Index Checkpoint::newest_states(const std::function<void(const Hdf5File&)>& verify) const {
  for (const Index layer : numbers_of(kStates)) {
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
  return open_checked(kStates, layer);
}

}  // namespace gptq
