#include "storage/formats/packed_format.h"

#include <ranges>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"
#include "storage/formats/decoded_source.h"

namespace gptq {
namespace {

std::vector<int> dividing_group_sizes(const Architecture& model) {
  std::vector<int> sizes;
  for (const int size : {128, 64, 32}) {
    if (std::ranges::all_of(model.distinct_stages(), [&](const Stage& stage) { return stage.inputs % size == 0; }))
      sizes.push_back(size);
  }
  sizes.push_back(kPerRow);
  return sizes;
}

}  // namespace

std::vector<std::unique_ptr<PackedFormat>> all_formats() {
  std::vector<std::unique_ptr<PackedFormat>> formats;
  formats.push_back(make_gptq_format());
  formats.push_back(make_compressed_tensors_format());
  return formats;
}

std::unique_ptr<PackedFormat> format_named(const std::string& name, const QuantizationLayout& layout) {
  for (std::unique_ptr<PackedFormat>& format : all_formats()) {
    if (format->name() != name) continue;
    if (layout.any_grid([&](const Grid& grid) { return !format->can_hold(grid); }))
      throw InputError("the {} format has no place for quantized activations. Use --format compressed-tensors.", name);
    return std::move(format);
  }
  throw InputError("'{}' is not a format", name);
}

std::unique_ptr<PackedFormat> format_of(const Config& config) {
  const Config settings = quantization_of(config);
  if (settings.values().empty()) return nullptr;
  const std::string method = settings.text("quant_method");
  if (method == "gptq") return make_gptq_format(settings);
  if (method == "compressed-tensors") return make_compressed_tensors_format(settings);
  settings.refuse("quant_method", "and only gptq, compressed-tensors and fp8 are read");
}

int default_group_size(const Architecture& model) {
  return dividing_group_sizes(model).front();
}

void check_grid(Grid grid, const Stage& stage, const Architecture& model) {
  if (grid.bits != 2 && grid.bits != 3 && grid.bits != 4 && grid.bits != 8) {
    throw InputError("{} bits are not possible: choose 2, 3, 4 or 8", grid.bits);
  }
  if (grid.group_size != kPerRow && (grid.group_size <= 0 || stage.inputs % grid.group_size != 0)) {
    throw InputError("the group size {} does not divide the {} inputs of {}. These do: {} (one group a row).",
                     grid.group_size, stage.inputs, stage.linears[0].name,
                     fmt::join(dividing_group_sizes(model), ", "));
  }
  for (const Linear& linear : stage.linears) {
    if (stage.inputs * grid.bits % 32 != 0 || linear.outputs * grid.bits % 32 != 0) {
      throw InputError("{} is {} x {}, which does not fill whole 32-bit words at {} bits", linear.name, linear.outputs,
                       stage.inputs, grid.bits);
    }
  }
}

std::string escape_dots(std::string_view name) {
  return {std::from_range, name | std::views::split('.') | std::views::join_with(std::string_view(R"(\.)"))};
}

Grid implied_grid(const PackedModule& module, Index words_per_output, Index scales_per_output) {
  if (scales_per_output < 1 || module.inputs % scales_per_output != 0)
    throw InputError("{} has {} groups, which do not divide its {} inputs", module.name, scales_per_output,
                     module.inputs);
  return {static_cast<int>(std::min(words_per_output, module.inputs) * 32 / module.inputs),
          scales_per_output == 1 ? kPerRow : static_cast<int>(module.inputs / scales_per_output)};
}

HostMatrix pack_zero_points(const PackedModule& module, HostView zeros, int shift) {
  const Grid grid = module.grid;
  HostMatrix words = host_matrix(DType::i32, grid.groups(module.inputs), grid.words(module.outputs));
  std::vector<float> row(module.outputs, static_cast<float>(grid.middle()));
  for (Index group = 0; group < words.rows; ++group) {
    if (!grid.has_zero_points() && group > 0) {
      convert(words.top(1), words.row_block({group, group + 1}));
      continue;
    }
    if (grid.has_zero_points()) convert(zeros.row_block({group, group + 1}), view_of(row));
    for (Index word = 0; word < words.cols; ++word)
      *words.at<std::uint32_t>(group, word) =
          packed_word(word, grid.bits, [&](Index n) { return static_cast<int>(row[n]) + shift; });
  }
  return words;
}

void unpack_zero_points(const PackedModule& module, HostView words, int shift, HostView zeros) {
  const Grid grid = module.grid;
  std::vector<float> row(module.outputs);
  for (Index group = 0; group < words.rows; ++group) {
    for (Index n = 0; n < module.outputs; ++n) {
      const std::uint32_t stored =
          unpacked_code(n, grid.bits, [&](Index word) { return *words.at<std::uint32_t>(group, word); });
      const int zero = (static_cast<int>(stored) - shift) & grid.top();
      if (!grid.has_zero_points() && zero != grid.middle())
        throw InputError("{} is said to be symmetric, but has zero points that are not the middle code", module.name);
      row[n] = static_cast<float>(zero);
    }
    if (grid.has_zero_points()) convert(view_of(row), zeros.row_block({group, group + 1}));
  }
}

}  // namespace gptq
