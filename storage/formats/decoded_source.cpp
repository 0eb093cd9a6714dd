#include "storage/formats/decoded_source.h"

#include <ranges>

#include "kernels/core/error.h"

namespace gptq {
namespace {

std::vector<Config> weight_schemes(const Config& quantization) {
  const Config groups = quantization.object("config_groups");
  std::vector<Config> schemes;
  for (const auto& [name, group] : groups.values().items()) schemes.push_back(groups.object(name).object("weights"));
  return schemes;
}

/// Empty if the config names none.
Shape declared_block(const Config& quantization) {
  OrderedJson block = quantization.values().value("weight_block_size", OrderedJson());
  for (const Config& scheme : weight_schemes(quantization)) {
    if (scheme.has("block_structure")) block = scheme.values()["block_structure"];
  }
  if (block.is_null()) return {};
  const auto is_size = [](const OrderedJson& size) { return size.is_number_integer() && size > 0; };
  if (!block.is_array() || !std::all_of(block.begin(), block.end(), is_size))
    quantization.refuse("weight_block_size", "but must be two sizes");
  return block;
}

/// The one width of all packed codes.
int packed_bits(const Config& quantization) {
  Index bits = 0;
  for (const Config& scheme : weight_schemes(quantization)) {
    scheme.refuse_unless("type", "int");
    const Index own = scheme.size("num_bits", 8);
    if (own > 8 || (bits > 0 && own != bits))
      scheme.refuse("num_bits", "but a packed source must have one width, of up to 8 bits");
    bits = own;
  }
  if (bits == 0) quantization.refuse("config_groups", "but the weights are packed");
  return static_cast<int>(bits);
}

}  // namespace

Config quantization_of(const Config& config) {
  return (config.has("quantization_config") ? config : config.object("text_config")).object("quantization_config");
}

bool can_decode(const Config& quantization) {
  const std::string method = quantization.text("quant_method", "");
  return method == "fp8" || method == "compressed-tensors";
}

bool must_decode(const Config& quantization) {
  return can_decode(quantization) &&
         (quantization.text("quant_method") == "fp8" || !declared_block(quantization).empty());
}

void decode_weights(const Config& quantization, DType type, TensorStore& store) {
  if (!quantization.object("transform_config").values().empty())
    quantization.refuse("transform_config", "which is not implemented");
  const Shape block = declared_block(quantization);
  for (const std::string& scales : std::ranges::to<std::vector>(std::views::keys(store.table()))) {
    const std::string_view ending = scales.ends_with("_scale_inv") ? "_scale_inv" : "_scale";
    if (!scales.ends_with(ending)) continue;
    const std::string name = scales.substr(0, scales.size() - ending.size());
    const bool is_packed = store.has(name + "_packed");
    if (!is_packed && !store.has(name)) continue;
    if (store.has(name + "_g_idx") || store.has(name + "_global_scale"))
      throw InputError("{}: '{}' has reordered groups or two levels of scales, which a source may not",
                       store.files().name(), name);
    Encoding encoding{store.take(is_packed ? name + "_packed" : name), store.take(scales)};
    if (store.has(name + "_zero_point")) encoding.zero_points = store.take(name + "_zero_point");
    if (store.has(name + "_shape")) store.take(name + "_shape");
    encoding.packed_bits = is_packed ? packed_bits(quantization) : 0;
    if (!encoding.settle_blocks(block)) {
      throw InputError("{}: '{}', {} of shape {}, does not fit its scales of shape {}", store.files().name(), name,
                       encoding.codes.dtype, encoding.codes.shape, encoding.scales.shape);
    }
    store.add_encoded(name, type, encoding);
  }
  // These say how a server rounds activations for the old weights.
  store.rename([](const std::string& name) {
    const auto ends = [&](const char* ending) { return name.ends_with(ending); };
    const std::array endings{".input_scale", ".input_zero_point", "activation_scale",
                             ".k_scale",     ".v_scale",          ".q_scale"};
    return std::ranges::any_of(endings, ends) ? "" : name;
  });
}

}  // namespace gptq
