#include "storage/output/model_writer.h"

#include <spdlog/spdlog.h>

#include "kernels/error.h"
#include "kernels/host_math.h"
#include "storage/weights/gptq_format.h"

namespace gptq {
namespace {

Index bytes_in(const TensorTable& tensors) {
  Index bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.bytes;
  return bytes;
}

void copy_contents(const fs::path& from, const fs::path& to) {
  const File source = File::open(from);
  const File target = File::create(to);
  for (const Range piece : pieces_of({0, source.size()}, kMiB)) {
    target.write(piece.begin, bytes_of(source.read_string(piece.begin, piece.size())));
  }
}

void report_left_out(const ModelFiles& files, const std::vector<std::string>& copied) {
  std::set<std::string> folders;
  for (const std::string& file : files.list()) {
    if (file.find('/') != std::string::npos && !std::ranges::binary_search(copied, file))
      folders.insert(file.substr(0, file.find('/') + 1));
  }
  if (!folders.empty()) spdlog::info("Not copied from the source model: {}", fmt::join(folders, ", "));
}

}  // namespace

std::vector<std::string> side_files(const ModelFiles& files) {
  static const std::set<std::string> rewritten{"config.json", "quantize_config.json", "checkpoint"};
  std::vector<std::string> chosen;
  for (const std::string& file : files.list()) {
    const bool in_reach = file.find('/') == std::string::npos || file.starts_with("additional_chat_templates/");
    if (in_reach && !file.starts_with('.') && !is_weight_file(file) && !rewritten.contains(file))
      chosen.push_back(file);
  }
  return chosen;
}

ModelWriter::ModelWriter(const ModelWeights& source, Grid grid, const fs::path& staging, Index shard_limit)
    : source_(source), grid_(grid), staging_(staging) {
  fs::remove_all(staging);
  fs::create_directories(staging);
  TensorTable shard;
  for (Index layer = 0; layer < source.model().layers; ++layer) {
    TensorTable tensors = layer_tensors(layer);
    if (!shard.empty() && bytes_in(shard) + bytes_in(tensors) > shard_limit) add_shard(std::exchange(shard, {}));
    shard.merge(tensors);
  }
  // A large model's other tensors get a shard of their own at the end, by when their download is over.
  if (shards_.empty()) shard.merge(other_tensors());
  add_shard(shard);
}

TensorTable ModelWriter::layer_tensors(Index layer) const {
  const TensorTable& all = source_.store().table();
  const std::string prefix = source_.model().prefix(layer);
  TensorTable tensors;
  for (auto entry = all.lower_bound(prefix); entry != all.end() && entry->first.starts_with(prefix); ++entry)
    tensors.insert(*entry);
  for (const Stage& stage : source_.model().stages()) {
    for (const Linear& linear : stage.linears) {
      const std::string module = prefix + linear.name;
      tensors.erase(module + ".weight");
      tensors.merge(packed_tensors(module, grid_, stage.inputs, linear.outputs));
      if (tensors.contains(module + ".bias")) tensors[module + ".bias"] = TensorInfo::of(DType::f16, {linear.outputs});
    }
  }
  return tensors;
}

TensorTable ModelWriter::other_tensors() const {
  const Architecture::Names& names = source_.model().names;
  TensorTable tensors = source_.store().table();
  std::erase_if(tensors, [&](const auto& entry) { return entry.first.starts_with(names.layers + '.'); });
  if (source_.head_tensor() != names.head + ".weight") tensors.erase(names.head + ".weight");
  return tensors;
}

void ModelWriter::add_shard(TensorTable tensors) {
  const auto& shard = shards_.emplace_back(staging_ / fmt::format("shard-{}.part", shards_.size()), std::move(tensors));
  for (const auto& [name, tensor] : shard.tensors()) shard_of_[name] = &shard;
}

void ModelWriter::write_tensor(const std::string& name, HostView matrix) const {
  if (matrix.contiguous()) return shard_of_.at(name)->write(name, 0, matrix.span());
  for (const Range rows : pieces_of({0, matrix.rows}, ceil_div(kMiB, matrix.row_bytes()))) {
    const HostMatrix piece = host_matrix(matrix.type, rows.size(), matrix.cols);
    convert(matrix.row_block(rows), piece);
    shard_of_.at(name)->write(name, rows.begin * matrix.row_bytes(), piece.span());
  }
}

void ModelWriter::copy_tensor(const std::string& name) const {
  const SafetensorsWriter& shard = *shard_of_.at(name);
  const TensorInfo& wanted = shard.tensors().at(name);
  if (wanted.dtype == source_.store().info(name).dtype) {
    return source_.store().stream(
        name, [&](Index offset, std::span<const std::byte> bytes) { shard.write(name, offset, bytes); });
  }
  const HostMatrix bias = host_matrix(DType::f16, 1, wanted.shape[0]);
  source_.store().read(name, 0, bias);
  if (!all_finite(bias)) throw InputError("'{}' has a value beyond float16, the type of a GPTQ module's bias", name);
  write_tensor(name, bias);
}

void ModelWriter::write_layer(Index layer, const QuantizedLayer& result) {
  const std::vector<Stage> stages = source_.model().stages();
  for (std::size_t i = 0; i < stages.size(); ++i) {
    for (const Linear& linear : stages[i].linears) {
      const std::string module = source_.model().prefix(layer) + linear.name;
      const HostPackedView packed = result.stages[i].outputs(stages[i].outputs_of(linear));
      const auto zero_points = zero_point_words(grid_, stages[i].inputs, linear.outputs);
      const auto groups = group_indices(grid_, stages[i].inputs);
      write_tensor(module + ".qweight", packed.words);
      write_tensor(module + ".scales", packed.scales);
      write_tensor(module + ".qzeros", view_of(zero_points));
      write_tensor(module + ".g_idx", view_of(groups));
    }
  }
  const TensorTable tensors = layer_tensors(layer);
  for (const auto& [name, tensor] : tensors) {
    if (source_.store().has(name)) copy_tensor(name);
  }
  shard_of_.at(tensors.begin()->first)->file().start_flush();
}

Index ModelWriter::finish(const Config& config, const fs::path& output) {
  const TensorTable others = other_tensors();
  if (!shard_of_.contains(others.begin()->first)) add_shard(others);
  for (const auto& [name, tensor] : others) copy_tensor(name);

  const fs::path draft = staging_ / "file.part";
  const auto publish_json = [&](const std::string& name, const OrderedJson& value) {
    write_file(draft, value.dump(2) + '\n');
    publish(draft, output / name);
  };
  ModelFiles& files = source_.store().files();
  const std::vector<std::string> copied = side_files(files);
  for (const std::string& file : copied) {
    copy_contents(files.path(file), draft);
    fs::create_directories((output / file).parent_path());
    publish(draft, output / file);
  }
  report_left_out(files, copied);

  Index total = 0;
  Json weight_map;
  for (std::size_t i = 0; i < shards_.size(); ++i) {
    const std::string file = shards_.size() == 1
                                 ? "model.safetensors"
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards_.size());
    publish(shards_[i].file().name(), output / file);
    for (const auto& [name, tensor] : shards_[i].tensors()) weight_map[name] = file;
    total += bytes_in(shards_[i].tensors());
  }
  if (shards_.size() > 1)
    publish_json("model.safetensors.index.json", {{"metadata", {{"total_size", total}}}, {"weight_map", weight_map}});

  OrderedJson values = modernized(config).values();
  values["quantization_config"] = quantization_config(grid_, source_.model());
  publish_json("quantize_config.json", values["quantization_config"]);
  publish_json("config.json", values);
  fs::remove(staging_);
  return total;
}

}  // namespace gptq
