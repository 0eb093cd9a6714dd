#include "coordinator/report/statistics.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

namespace gptq {
namespace {

using Count = ModelWriter::Count;

double ratio(Index part, Index whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<Index>(whole, 1));
}

void add_to(Count& sum, Count more) {
  sum = {sum.values + more.values, sum.zeros + more.zeros};
}

/// `grid` is empty for a linear that could have had one.
void count_quantizer(OrderedJson& quantizers, const std::optional<Grid>& grid, const std::string& granularity) {
  const auto raise = [](OrderedJson& count) { count = count.is_null() ? 1 : count.get<Index>() + 1; };
  raise(quantizers["possible"]);
  if (!grid) return;
  raise(quantizers["placed"]);
  raise(quantizers["symmetry"][grid->has_zero_points() ? "asymmetric" : "symmetric"]);
  raise(quantizers["sign"][grid->has_zero_points() ? "unsigned" : "signed"]);
  raise(quantizers["granularity"][granularity]);
  raise(quantizers["width"][grid->is_float() ? "8-bit float" : fmt::format("{}-bit", grid->bits)]);
}

std::string describe_quantizers(const OrderedJson& quantizers) {
  std::vector<std::string> parts;
  for (const OrderedJson& kinds : quantizers) {
    for (const auto& [kind, count] : kinds.items()) {
      if (kinds.is_object()) parts.push_back(fmt::format("{} {}", count.get<Index>(), kind));
    }
  }
  return fmt::format("{} of {}{}{}", quantizers["placed"].get<Index>(), quantizers["possible"].get<Index>(),
                     parts.empty() ? "" : ": ", fmt::join(parts, ", "));
}

}  // namespace

OrderedJson count_statistics(const ModelWriter& writer, const Architecture& model, const QuantizationLayout& layout) {
  Count whole;
  for (const auto& [name, count] : writer.counts()) add_to(whole, count);
  Count pruned;
  OrderedJson weights{{"placed", 0}, {"possible", 0}};
  OrderedJson activations = weights;
  OrderedJson modules;
  for (const Stage& stage : model.all_stages()) {
    const WeightLayout stored = layout.of(stage);
    const Grid grid = stored.grid.value_or(Grid{});
    for (const Linear& linear : stage.linears) {
      const std::string name = model.prefix(stage.layer) + linear.name;
      const Count count = writer.counts().at(stored.grid ? name : name + ".weight");
      if (stored.grid && stored.sparsity.pruned > 0) add_to(pruned, count);
      modules.push_back({{"name", name},
                         {"shape", {linear.outputs, stage.inputs}},
                         {"sparsity", ratio(count.zeros, count.values)},
                         {"share", ratio(count.values, whole.values)}});
      count_quantizer(weights, stored.grid, grid.group_size == kPerRow ? "per channel" : "per group");
      count_quantizer(activations, grid.inputs.rounds() ? std::optional(Grid::of(grid.inputs)) : std::nullopt,
                      grid.inputs.per_token ? "per token" : "per tensor");
    }
  }
  return {{"weights", whole.values},
          {"sparsity", ratio(whole.zeros, whole.values)},
          {"weights_in_pruned_layers", pruned.values},
          {"sparsity_of_pruned_layers", ratio(pruned.zeros, pruned.values)},
          {"weight_quantizers", weights},
          {"activation_quantizers", activations},
          {"modules", modules}};
}

std::vector<std::pair<std::string, std::string>> describe_statistics(const OrderedJson& statistics) {
  const std::string pruned =
      fmt::format(", {:.2f}% of the pruned layers", 100 * statistics["sparsity_of_pruned_layers"].get<double>());
  return {{"Zeros", fmt::format("{:.2f}% of the whole model{}", 100 * statistics["sparsity"].get<double>(),
                                statistics["weights_in_pruned_layers"] > 0 ? pruned : "; nothing is pruned")},
          {"Weight quantizers", describe_quantizers(statistics["weight_quantizers"])},
          {"Activation quantizers", describe_quantizers(statistics["activation_quantizers"])}};
}

void log_statistics(const OrderedJson& statistics) {
  if (statistics["weights_in_pruned_layers"] > 0 || statistics["activation_quantizers"]["placed"] > 0) {
    for (const OrderedJson& module : statistics["modules"]) {
      spdlog::info("{:<40} {:>6} x {:<6} {:6.2f}% zeros {:7.3f}% of the weights", module["name"].get<std::string>(),
                   module["shape"][0].get<Index>(), module["shape"][1].get<Index>(),
                   100 * module["sparsity"].get<double>(), 100 * module["share"].get<double>());
    }
  }
  for (const auto& [label, text] : describe_statistics(statistics)) spdlog::info("{}: {}", label, text);
}

}  // namespace gptq
