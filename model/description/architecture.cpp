#include "model/description/architecture.h"

#include <fmt/format.h>

#include <map>
#include <ranges>
#include <set>

namespace gptq {

Architecture Architecture::as_language_model() const {
  Architecture model = *this;
  model.output = Output::logits;
  return model;
}

bool Architecture::is_causal() const {
  return std::ranges::none_of(branches<Attention>(), &Attention::bidirectional);
}

void Architecture::change_layers(const std::function<bool(Index)>& applies,
                                 const std::function<void(LayerKind&)>& change) {
  if (layers > kMostLayers) return;  // `describe` refuses it
  std::vector<LayerKind> new_kinds;
  std::map<std::pair<std::size_t, bool>, std::size_t> new_numbers;
  kind_by_layer.resize(layers);
  for (auto [layer, number] : std::views::enumerate(kind_by_layer)) {
    const bool changes = applies(layer);
    const auto [entry, is_new] = new_numbers.try_emplace({number, changes}, new_kinds.size());
    if (is_new) new_kinds.push_back(kinds[number]);
    if (is_new && changes) change(new_kinds.back());
    number = entry->second;
  }
  kinds = std::move(new_kinds);
}

Architecture Architecture::with_layers(std::span<const Index> chosen) const {
  Architecture model = *this;
  model.layers = std::ssize(chosen);
  model.kind_by_layer.assign_range(chosen | std::views::transform([&](Index layer) { return kind_number(layer); }));
  return model;
}

bool Architecture::requires_stacked_experts() const {
  return std::ranges::any_of(branches<Experts>(), [](const Experts& experts) { return experts.stacks.are_required; });
}

Router Architecture::largest_router() const {
  Router largest;
  for (const Experts& experts : branches<Experts>()) {
    if (experts.router.experts > largest.experts) largest = experts.router;
  }
  return largest;
}

const Mlp& Architecture::mlp_of(const Stage& stage) const {
  const Experts* experts = std::get_if<Experts>(&branch_of(stage));
  if (experts == nullptr) return std::get<Mlp>(branch_of(stage));
  return stage.is_shared ? experts->shared.value() : experts->each;
}

const Modules& Architecture::modules_of(const Stage& stage) const {
  if (const auto* attention = std::get_if<Attention>(&branch_of(stage))) return attention->modules;
  if (const auto* recurrent = std::get_if<Recurrent>(&branch_of(stage))) return recurrent->modules;
  return mlp_of(stage).modules;
}

std::generator<const Stage&> Architecture::all_stages() const {
  for (Index layer = 0; layer < layers; ++layer) {
    for (const Stage& stage : stages(layer)) co_yield stage;
  }
}

std::vector<Stage> Architecture::distinct_stages() const {
  std::vector<Stage> all;
  std::set<std::size_t> met;
  for (Index layer = 0; layer < layers && met.size() < kinds.size(); ++layer) {
    if (met.insert(kind_number(layer)).second) all.append_range(stages(layer));
  }
  return all;
}

std::string Architecture::prefix(Index layer) const {
  return layer == layers ? "" : fmt::format("{}.{}.", names.layers, layer);
}

bool Architecture::is_in_layers(const std::string& tensor) const {
  const auto is_in = [&](Index layer) { return tensor.starts_with(fmt::format("{}.{}.", names.layers, layer)); };
  return tensor.starts_with(names.layers + '.') &&
         std::ranges::none_of(std::views::iota(layers, layers + prediction_layers), is_in);
}

std::vector<std::string> Architecture::float_modules() const {
  std::set<std::string> modules(std::from_range, names.towers);
  for (Index layer = layers; layer < layers + prediction_layers; ++layer)
    modules.insert(fmt::format("layers.{}.", layer));
  if (std::ranges::any_of(branches<Attention>(), &Attention::has_indexer)) modules.insert("self_attn.indexer");
  if (std::ranges::distance(branches<Recurrent>()) > 0) modules.insert("mtp.");  // where hybrids keep prediction layers
  for (const Recurrent& recurrent : branches<Recurrent>()) {
    for (const Linear& linear : recurrent.modules.float_in) modules.insert(linear.name);
  }
  for (const Experts& experts : branches<Experts>()) {
    if (experts.bottleneck) modules.insert({experts.bottleneck->in.name, experts.bottleneck->out});
  }
  if (streams > 1) modules.insert("hyper_connection");
  if (layer_inputs.width > 0) modules.insert(layer_inputs.projection.substr(names.base.size()));
  return {std::from_range, modules};
}

}  // namespace gptq
