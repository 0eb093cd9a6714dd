#include "storage/checkpoint/job_record.h"

#include "storage/io/digest.h"

namespace gptq {
namespace {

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

}  // namespace

void write_job(Hdf5File& file, const JobRecord& job) {
  file.write_text("settings", job.settings.dump());
  file.write_text("about", job.about.dump());
  file.write_text("form", OrderedJson(job.layout).dump());
  write_samples(file, "", job.samples);
  write_samples(file, "held_out_", job.held_out);
}

JobRecord read_job(const Hdf5File& file) {
  return {file.read_json("settings"), file.read_json("about"), file.read_json("form"), read_samples(file, ""),
          read_samples(file, "held_out_")};
}

std::string fingerprint_of(const JobRecord& job) {
  return Digest()
      .add(Json(job.settings).dump())
      .add(OrderedJson(job.layout).dump())
      .add(digest_of(job.samples))
      .add(digest_of(job.held_out))
      .hex();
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

}  // namespace gptq
