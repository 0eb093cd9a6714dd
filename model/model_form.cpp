#include "model/model_form.h"

#include <map>
#include <set>

#include "model/stage_tensors.h"

namespace gptq {
namespace {

std::map<Grid, Index> weights_by_grid(const ModelForm& form, const Architecture& model) {
  const std::vector<Stage> stages = model.stages();
  std::map<Grid, Index> weights;
  for (const ModelForm::LayerGrids& layer : form.grids) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
      if (const auto grid = layer[i]) weights[*grid] += stages[i].weights();
    }
  }
  return weights;
}

}  // namespace

std::vector<Stage> ModelForm::stages(const Architecture& model, Index layer) const {
  if (layer < model.layers) return model.stages(layer);
  if (!rotated) return {};
  std::vector<Stage> ends = model.embeddings();
  ends.insert(ends.begin(), model.head());
  return ends;
}

Index ModelForm::most_bytes(const Stage& stage, std::size_t index) const {
  Index most = matrix_bytes(stage, at(0, index));
  for (const LayerGrids& layer : grids) most = std::max(most, matrix_bytes(stage, {type, layer[index]}));
  return most;
}

std::optional<Grid> ModelForm::usual_grid(const Architecture& model) const {
  const auto weights = weights_by_grid(*this, model);
  if (weights.empty()) return std::nullopt;
  return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first;
}

double ModelForm::mean_bits(const Architecture& model) const {
  Index bits = 0;
  Index count = 0;
  for (const auto& [grid, weights] : weights_by_grid(*this, model)) {
    bits += grid.bits * weights;
    count += weights;
  }
  return static_cast<double>(bits) / static_cast<double>(std::max<Index>(count, 1));
}

ModelForm ModelForm::distinct_layers() const {
  const std::set<LayerGrids> kinds(grids.begin(), grids.end());
  ModelForm few{type, {kinds.begin(), kinds.end()}, rotated};
  if (!kinds.empty()) few.grids.push_back(*kinds.begin());  // the last layer does less than the others
  return few;
}

void to_json(OrderedJson& json, const ModelForm& form) {
  json = {{"type", name_of(form.type)}, {"rotated", form.rotated}, {"grids", OrderedJson::array()}};
  for (const ModelForm::LayerGrids& layer : form.grids) {
    OrderedJson& stages = json["grids"].emplace_back();
    for (const auto& grid : layer)
      stages.push_back(grid ? OrderedJson{grid->bits, grid->group_size, grid->asymmetric, grid->shuffled}
                            : OrderedJson());
  }
}

void from_json(const OrderedJson& json, ModelForm& form) {
  form = {.type = float_type_named(json.at("type").get<std::string>()), .rotated = json.at("rotated")};
  for (const OrderedJson& layer : json.at("grids")) {
    ModelForm::LayerGrids& stages = form.grids.emplace_back();
    for (const OrderedJson& grid : layer)
      stages.push_back(grid.is_null() ? std::nullopt
                                      : std::optional(Grid{grid.at(0), grid.at(1), grid.at(2), grid.at(3)}));
  }
}

}  // namespace gptq
