#pragma once

#include <memory>

#include "model/description/quantization_layout.h"
#include "storage/tensors/stored_matrix.h"

namespace gptq {

/// One quantized linear in a model's files.
struct PackedModule {
  std::string name;
  Index inputs = 0;
  Index outputs = 0;
  Grid grid;
};

/// Takes the contents of tensors, each in its own type.
class TensorSink {
 public:
  virtual ~TensorSink() = default;
  /// `offset` counts bytes.
  virtual void write(const std::string& name, HostView rows, Index offset) = 0;
};

/// A way to lay out quantized linears in safetensors files, and to say so in config.json.
class PackedFormat {
 public:
  virtual ~PackedFormat() = default;

  /// As `quant_method` and --format spell it.
  [[nodiscard]] virtual std::string name() const = 0;

  /// The tensors that stand for the module's weight.
  [[nodiscard]] virtual TensorTable tensors(const PackedModule& module) const = 0;
  virtual void write(const PackedModule& module, const HostPacked& packed, TensorSink& sink) const = 0;
  /// The type of a quantized module's bias, if it is not the source's.
  [[nodiscard]] virtual std::optional<DType> bias_type() const { return std::nullopt; }
  /// A file in which loaders expect the `config` once more, or empty.
  [[nodiscard]] virtual std::string config_file() const { return ""; }
  [[nodiscard]] virtual bool can_hold(const Grid& /*grid*/) const { return true; }
  /// The object that goes under `quantization_config`. The layout must have at least one grid.
  [[nodiscard]] virtual OrderedJson config(const Architecture& model, const QuantizationLayout& layout) const = 0;

  /// The grid that the module's tensors are stored on, or nothing if they are floats. `module.grid` is not read.
  [[nodiscard]] virtual std::optional<Grid> grid_of(const TensorStore& store, const PackedModule& module) const = 0;
  virtual void read(const TensorStore& store, const PackedModule& module, const HostPacked& target) const = 0;
};

/// `settings` is the `quantization_config` of a model that is to be read. Options that are not implemented are refused.
std::unique_ptr<PackedFormat> make_gptq_format(const std::optional<Config>& settings = {});
std::unique_ptr<PackedFormat> make_compressed_tensors_format(const std::optional<Config>& settings = {});

/// All that can be written, the most widely read first.
std::vector<std::unique_ptr<PackedFormat>> all_formats();
/// The format to write. Throws an InputError if it cannot hold one of the layout's grids.
std::unique_ptr<PackedFormat> format_named(const std::string& name, const QuantizationLayout& layout = {});
/// The format that a model is stored in. Null if the model is not quantized.
std::unique_ptr<PackedFormat> format_of(const Config& config);

/// Throws an InputError, naming the sizes that would work, if a stage's widths do not fit the grid.
void check_grid(Grid grid, const Stage& stage, const Architecture& model);
/// The largest usual group size that divides every width of the model.
int default_group_size(const Architecture& model);

// What the formats share.

/// After a layer's prefix, a regular expression for its experts: each by the files' names and by transformers', and all
/// as vLLM's one module.
inline constexpr const char* kExpertsPattern = R"(((mlp|block_sparse_moe|mixer)\.)?experts(\..*)?$)";
std::string escape_dots(std::string_view name);

/// The width and the group size that a module's numbers of words and of scales imply.
Grid implied_grid(const PackedModule& module, Index words_per_output, Index scales_per_output);
/// i32 [groups, words of outputs]: each zero point plus `shift`, packed along the outputs.
HostMatrix pack_zero_points(const PackedModule& module, HostView zeros, int shift);
/// Unpacks what `pack_zero_points` made into f16 `zeros`. A symmetric grid has none, and then all must be the middle
/// code.
void unpack_zero_points(const PackedModule& module, HostView words, int shift, HostView zeros);

}  // namespace gptq
