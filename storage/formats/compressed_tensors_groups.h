#pragma once

// The `config_groups` of compressed-tensors: which modules are stored how.

#include "model/description/quantization_layout.h"

namespace gptq {

/// Weights whose inputs are rounded too take a byte each, whatever their width. Others are packed into words.
std::string layout_name(Grid grid);

OrderedJson describe_group(Grid grid, const OrderedJson& targets);

/// The groups of a model that is read.
class ConfigGroups {
 public:
  struct Group {
    Grid grid;  ///< Its grouping and zero points are not set here, as the tensors tell those.
    bool one_scale = false;
    bool packed = true;
    std::vector<std::string> targets;
  };

  /// Refuses what is not implemented.
  explicit ConfigGroups(const Config& settings);

  /// A module's group: matched by its name, or else by a pattern, or else by its class.
  [[nodiscard]] const Group& of(const std::string& module) const;

 private:
  std::vector<Group> groups_;
};

}  // namespace gptq
