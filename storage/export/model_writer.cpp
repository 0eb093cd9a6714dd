#include "storage/export/model_writer.h"

#include <ranges>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"
#include "model/transforms/equalization.h"
#include "storage/export/manifest.h"
#include "storage/export/side_files.h"

namespace gptq {

ModelWriter::ModelWriter(const ModelWeights& source, QuantizationLayout layout, std::unique_ptr<PackedFormat> format,
                         const fs::path& staging, Index shard_limit)
    : source_(source), layout_(std::move(layout)), format_(std::move(format)), staging_(staging) {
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
  for (const Stage& stage : source_.model().stages(layer)) {
    const auto grid = layout_.of(stage).grid;
    if (!grid) continue;
    for (const Linear& linear : stage.linears) {
      const std::string module = prefix + linear.name;
      tensors.erase(source_.locate(stage, linear).tensor);
      tensors.merge(format_->tensors({module, stage.inputs, linear.outputs, *grid}));
      if (const auto type = format_->bias_type(); type && tensors.contains(module + ".bias"))
        tensors[module + ".bias"] = TensorInfo::of(*type, {linear.outputs});
    }
  }
  return tensors;
}

TensorTable ModelWriter::other_tensors() const {
  const Architecture::Names& names = source_.model().names;
  TensorTable tensors = source_.store().table();
  std::erase_if(tensors, [&](const auto& entry) { return source_.model().is_in_layers(entry.first); });
  if (layout_.rotated) {
    tensors.try_emplace(names.head + ".weight", tensors.at(names.embedding + ".weight"));
  } else if (source_.head_tensor() != names.head + ".weight") {
    tensors.erase(names.head + ".weight");
  }
  return tensors;
}

void ModelWriter::add_shard(TensorTable tensors) {
  const auto& shard = shards_.emplace_back(staging_ / fmt::format("shard-{}.part", shards_.size()), std::move(tensors));
  for (const auto& [name, tensor] : shard.tensors()) shard_of_[name] = &shard;
}

Index ModelWriter::bytes() const {
  Index total = bytes_in(other_tensors());
  for (Index layer = 0; layer < source_.model().layers; ++layer) total += bytes_in(layer_tensors(layer));
  return total;
}

void ModelWriter::write(const std::string& name, HostView rows, Index offset) {
  written_.insert(name);
  const SafetensorsWriter& shard = *shard_of_.at(name);
  const DType type = is_float(rows.type) ? shard.tensors().at(name).type().value() : rows.type;
  for (const Range part : pieces_of({0, rows.rows}, ceil_div(kMiB, rows.row_bytes()))) {
    const HostMatrix piece = host_matrix(type, part.size(), rows.cols);
    convert(rows.row_block(part), piece);
    if (is_float(type) && !all_finite(piece))
      throw InputError("'{}' would have a value beyond {}, its type", name, name_of(type));
    shard.write(name, offset + part.begin * piece.row_bytes(), piece.span());
  }
}

void ModelWriter::count_floats(const std::string& name, HostView values) {
  Count& count = counts_[name];
  count = {count.values + values.size(), count.zeros + count_zeros(values)};
}

void ModelWriter::write_floats(const std::string& name, HostView matrix) {
  if (!shard_of_.contains(name) || written_.contains(name)) return;
  write(name, matrix, 0);
  count_floats(name, matrix);
}

void ModelWriter::write_matrix(const StoredMatrix& stored, HostView weights) {
  const Index size = size_of(shard_of_.at(stored.tensor)->tensors().at(stored.tensor).type().value());
  if (!stored.is_transposed) return write(stored.tensor, weights, stored.start() * size);
  const HostMatrix transposed = host_matrix(weights.type, stored.inputs, stored.outputs);
  transpose(weights, transposed);
  for (const Range rows : pieces_of({0, stored.inputs}, stored.outputs == stored.all_outputs ? stored.inputs : 1))
    write(stored.tensor, transposed.row_block(rows), (stored.start() + rows.begin * stored.all_outputs) * size);
}

// Norms that are not rewritten are left to be copied, which keeps their bytes whatever offset they are stored with.
void ModelWriter::write_stage(const std::string& prefix, const HostStage& tensors, bool rewritten) {
  const Stage& stage = tensors.stage;
  for (const SmallTensor& vector : stage.small_tensors) {
    const bool may_differ =
        vector.part == kBias ||
        (rewritten &&
         std::ranges::contains(std::array{kNormWeight, kNormBias, kFloatWeights, kOutputNorm}, vector.part));
    if (vector.name.empty() || !may_differ) continue;
    const HostView values = tensors.vectors.col_block(vector.place);
    for (float& value : values.span<float>()) value -= vector.offset;
    write_floats(vector.name, values);
  }
  for (const Linear& linear : stage.linears) {
    const std::string module = prefix + linear.name;
    const Range outputs = stage.outputs_of(linear);
    if (tensors.layout.grid) {
      format_->write({module, stage.inputs, linear.outputs, *tensors.layout.grid}, tensors.packed().outputs(outputs),
                     *this);
      counts_[module] = {stage.inputs * linear.outputs,
                         count_zeros(tensors.packed().outputs(outputs), *tensors.layout.grid)};
    } else {
      const HostView weights = tensors.dense().row_block(outputs);
      write_matrix(source_.locate(stage, linear), weights);
      count_floats(module + ".weight", weights);
    }
  }
}

void ModelWriter::copy_unwritten(const TensorTable& tensors) {
  for (const auto& entry : tensors) {
    const std::string& name = entry.first;
    if (written_.contains(name) || !source_.store().has(name)) continue;
    source_.store().stream(name, [&](Index offset, std::span<const std::byte> bytes) {
      shard_of_.at(name)->write(name, offset, bytes);
      if (const auto type = entry.second.type(); is_float(type)) {
        const Index count = std::ssize(bytes) / size_of(*type);
        count_floats(name, {const_cast<std::byte*>(bytes.data()), *type, 1, count, count});
      }
    });
  }
}

void ModelWriter::write_layer(Index layer, std::span<const HostStage> stages) {
  const Architecture& model = source_.model();
  const TensorTable tensors = layer < model.layers ? layer_tensors(layer) : other_tensors();
  if (!shard_of_.contains(tensors.begin()->first)) add_shard(tensors);
  const bool rewritten = fold_channel_scales(model, stages) || layout_.rotated;
  for (const HostStage& stage : stages) write_stage(model.prefix(layer), stage, rewritten);
  copy_unwritten(tensors);
  shard_of_.at(tensors.begin()->first)->file().start_flush();
}

void ModelWriter::name_shards() {
  Json weight_map;
  for (const auto [i, shard] : std::views::enumerate(shards_)) {
    const std::string file = shards_.size() == 1
                                 ? "model.safetensors"
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards_.size());
    fs::rename(shard.file().name(), staging_ / file);
    for (const auto& [name, tensor] : shard.tensors()) weight_map[name] = file;
  }
  const Json index{{"metadata", {{"total_size", bytes()}}}, {"weight_map", weight_map}};
  if (shards_.size() > 1) write_file(staging_ / "model.safetensors.index.json", index.dump(2) + '\n');
}

void ModelWriter::write_config(const Config& config) const {
  OrderedJson values = modernized(config).values();
  drop_local_paths(values);
  const auto update = [&](OrderedJson& part) {
    part.erase("quantization_config");
    if (layout_.rotated) part["tie_word_embeddings"] = false;
  };
  update(values);
  if (config.has("text_config")) update(values["text_config"]);
  const auto is_quantized_expert = [&](const Stage& stage) { return stage.is_routed() && layout_.of(stage).grid; };
  // Without the card's code, transformers would fill the experts with random weights. With this it raises an error.
  if (source_.model().requires_stacked_experts() &&
      std::ranges::any_of(source_.model().all_stages(), is_quantized_expert))
    values["experts_implementation"] = "see_the_model_card";
  if (layout_.usual_grid(source_.model())) {
    values["quantization_config"] = format_->config(source_.model(), layout_);
    if (!format_->config_file().empty())
      write_file(staging_ / format_->config_file(), values["quantization_config"].dump(2) + '\n');
  }
  write_file(staging_ / "config.json", values.dump(2) + '\n');
}

void ModelWriter::finish(const Config& config, const std::map<std::string, std::string>& documents,
                         const OrderedJson& job, const fs::path& output) {
  name_shards();
  write_config(config);
  for (const auto& [name, text] : documents) write_file(staging_ / name, text);
  ModelFiles& files = source_.store().files();
  for (const std::string& file : list_files(staging_))
    restrict_like(staging_ / file, files.path(source_.store().shards().front()));
  const auto names = std::ranges::to<std::set>(std::views::keys(documents));
  copy_side_files(files, staging_, names);

  publish_folder(staging_, output, job, names);
  shards_.clear();  // NFS keeps a folder while a file that was in it is open
  fs::remove_all(staging_);
}

}  // namespace gptq
