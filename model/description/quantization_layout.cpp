#include "model/description/quantization_layout.h"

#include <map>
#include <set>

#include "model/description/stage_tensors.h"

namespace gptq {
namespace {

std::map<Grid, Index> weights_by_grid(const QuantizationLayout& layout, const Architecture& model) {
  std::map<Grid, Index> weights;
  for (const Stage& stage : model.all_stages()) {
    if (const auto grid = layout.of(stage).grid) weights[*grid] += stage.weights();
  }
  return weights;
}

// Checkpoints are recognized by a hash of this JSON, so what a layout does not use is left out of it.
OrderedJson as_json(const Grid& grid) {
  OrderedJson json{grid.bits, grid.group_size, grid.has_zero_points(), grid.is_desc_act()};
  if (const InputGrid inputs = grid.inputs; inputs.rounds() || grid.is_float())
    json.push_back({grid.is_float(), inputs.bits, inputs.per_token, inputs.has_zero_points(), inputs.is_float()});
  return json;
}

Grid as_grid(const OrderedJson& json) {
  Grid grid{json.at(0), json.at(1), offset_for(json.at(2)), grouping_for(json.at(3))};
  if (json.size() > 4) {
    const OrderedJson& rest = json[4];
    grid.element = element_for(rest.at(0));
    grid.inputs = {rest.at(1), rest.at(2), offset_for(rest.at(3)), element_for(rest.at(4))};
  }
  return grid;
}

}  // namespace

std::vector<Stage> QuantizationLayout::stages(const Architecture& model, Index layer) const {
  if (layer < model.layers) return model.stages(layer);
  if (!rotated) return {};
  std::vector<Stage> ends = model.embeddings();
  ends.insert(ends.begin(), model.head());
  return ends;
}

std::optional<Grid> QuantizationLayout::usual_grid(const Architecture& model) const {
  const auto weights = weights_by_grid(*this, model);
  if (weights.empty()) return std::nullopt;
  return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first;
}

bool QuantizationLayout::any_grid(const std::function<bool(const Grid&)>& is_like) const {
  return std::ranges::any_of(grids, [&](const LayerGrids& layer) {
    return std::ranges::any_of(layer, [&](const auto& grid) { return grid && is_like(*grid); });
  });
}

double QuantizationLayout::mean_bits(const Architecture& model) const {
  Index bits = 0;
  Index count = 0;
  for (const auto& [grid, weights] : weights_by_grid(*this, model)) {
    bits += grid.bits * weights;
    count += weights;
  }
  return static_cast<double>(bits) / static_cast<double>(std::max<Index>(count, 1));
}

std::vector<Index> QuantizationLayout::distinct_layers(const Architecture& model) const {
  std::set<std::pair<std::size_t, LayerGrids>> met;
  std::vector<Index> firsts;
  for (Index layer = 0; layer < model.layers; ++layer) {
    if (met.emplace(model.kind_number(layer), grids.empty() ? LayerGrids() : grids[layer]).second)
      firsts.push_back(layer);
  }
  return firsts;
}

QuantizationLayout QuantizationLayout::with_layers(std::span<const Index> chosen) const {
  QuantizationLayout few{.type = type, .rotated = rotated};
  for (const Index layer : chosen) {
    if (!grids.empty()) few.grids.push_back(grids[layer]);
    if (!sparsities.empty()) few.sparsities.push_back(sparsities[layer]);
  }
  return few;
}

void to_json(OrderedJson& json, const QuantizationLayout& layout) {
  json = {{"type", name_of(layout.type)}, {"rotated", layout.rotated}, {"grids", OrderedJson::array()}};
  for (const QuantizationLayout::LayerGrids& layer : layout.grids) {
    OrderedJson& stages = json["grids"].emplace_back();
    for (const auto& grid : layer) stages.push_back(grid ? as_json(*grid) : OrderedJson());
  }
  for (const std::vector<Sparsity>& layer : layout.sparsities) {
    OrderedJson& stages = json["sparsities"].emplace_back();
    for (const Sparsity sparsity : layer) stages.push_back({sparsity.pruned, sparsity.run});
  }
}

void from_json(const OrderedJson& json, QuantizationLayout& layout) {
  layout = {.type = float_type_named(json.at("type").get<std::string>()), .rotated = json.at("rotated")};
  for (const OrderedJson& layer : json.at("grids")) {
    QuantizationLayout::LayerGrids& stages = layout.grids.emplace_back();
    for (const OrderedJson& grid : layer)
      stages.push_back(grid.is_null() ? std::nullopt : std::optional(as_grid(grid)));
  }
  for (const OrderedJson& layer : json.value("sparsities", OrderedJson::array())) {
    std::vector<Sparsity>& stages = layout.sparsities.emplace_back();
    for (const OrderedJson& sparsity : layer) stages.push_back({sparsity.at(0), sparsity.at(1)});
  }
}

}  // namespace gptq
