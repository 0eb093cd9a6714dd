#include "model/description/positions.h"

#include <bit>
#include <cmath>
#include <functional>
#include <numbers>
#include <set>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"

namespace gptq {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// How much of the scaling factor applies to pair `i`, from 0 (none) to 1 (all).
using Stretch = std::function<double(Index i, double frequency)>;

Stretch llama3_stretch(const Config& rope, double trained_length) {
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high <= low) rope.refuse("high_freq_factor", "but must be above low_freq_factor");
  return [=](Index /*i*/, double frequency) { return (high - trained_length * frequency / kTurn) / (high - low); };
}

Stretch yarn_stretch(const Config& rope, double trained_length, double theta, double head_size) {
  const auto pair_making = [&](double turns) {
    return head_size * std::log(trained_length / (turns * kTurn)) / (2 * std::log(theta));
  };
  const bool whole = rope.flag("truncate", true);
  const double fast = pair_making(rope.positive("beta_fast", 32));
  const double slow = pair_making(rope.positive("beta_slow", 1));
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, head_size - 1);
  return
      [=](Index i, double /*frequency*/) { return (static_cast<double>(i) - first) / std::max(last - first, 0.001); };
}

void refuse_unknown_keys(const Config& rope) {
  static const std::set<std::string> known_keys{
      "rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor", "attention_factor",
      "beta_fast", "beta_slow", "truncate", "finetuned", "original_max_position_embeddings", "partial_rotary_factor",
      "short_factor", "long_factor", "mscale", "mscale_all_dim", "llama_4_scaling_beta", "max_position_embeddings",
      // On text, the axes of multimodal RoPE are all the same.
      "mrope_section", "mrope_interleaved", "interleaved"};
  for (const auto& item : rope.values().items()) {
    if (!known_keys.contains(item.key())) rope.refuse_unless(item.key(), 0);
  }
}

/// LongRoPE changes all frequencies once a text is longer than the model first was. We stay below that.
void apply_short_factors(const Config& rope, double trained_length, Rotary& rotary) {
  const OrderedJson factors = rope.values().value("short_factor", OrderedJson());
  const auto is_positive = [](const OrderedJson& factor) { return factor.is_number() && factor > 0; };
  if (!factors.is_array() || factors.size() != rotary.frequencies.size() ||
      !std::all_of(factors.begin(), factors.end(), is_positive))
    rope.refuse("short_factor", "but longrope needs a positive number for each pair of a head's elements");
  for (std::size_t i = 0; i < factors.size(); ++i) rotary.frequencies[i] /= factors[i].get<float>();
  const double factor = std::max(1.0, rope.positive("factor", static_cast<double>(rotary.longest) / trained_length));
  rotary.amplitude =
      static_cast<float>(rope.positive("attention_factor", std::sqrt(1 + std::log(factor) / std::log(trained_length))));
  rotary.longest = std::min(rotary.longest, static_cast<Index>(trained_length));
}

Config rope_of(const Config& config) {
  return config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

/// Zero where the key is absent.
double yarn_weight(const Config& rope, const char* key) {
  return rope.values().value(key, OrderedJson()) == 0 ? 0 : rope.positive(key, 0);
}

double yarn_magnitude(const Config& rope, double weight) {
  return 1 + 0.1 * weight * std::log(std::max(rope.positive("factor", 1), 1.0));
}

double yarn_amplitude(const Config& rope) {
  const double own = yarn_weight(rope, "mscale");
  const double of_scores = yarn_weight(rope, "mscale_all_dim");
  return rope.positive("attention_factor", own > 0 && of_scores > 0
                                               ? yarn_magnitude(rope, own) / yarn_magnitude(rope, of_scores)
                                               : yarn_magnitude(rope, 1));
}

void round_to_bf16(HostView values) {
  const HostMatrix narrow = host_matrix(DType::bf16, values.rows, values.cols);
  convert(values, narrow);
  convert(narrow, values);
}

}  // namespace

Rotary read_rotary(const Config& config, Index whole_head, Index context) {
  const Config rope = rope_of(config);
  refuse_unknown_keys(rope);
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default") == "mrope" ? "default" : rope.text(type_key, "default");
  const double theta = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  const std::string trained_key = "original_max_position_embeddings";
  const auto trained_length = static_cast<double>(config.size(trained_key, rope.size(trained_key, context)));

  const double part = rope.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1));
  if (part > 1) config.refuse("partial_rotary_factor", "but cannot be above 1");
  const auto turned = static_cast<Index>(part * static_cast<double>(whole_head));
  // The pairs of proportional RoPE span the whole head, and the last ones stand still.
  const bool is_proportional = type == "proportional";
  const Index head_size = is_proportional ? whole_head : turned;
  if (head_size % 2 != 0 || head_size == 0)
    throw InputError("{}: RoPE would turn {} elements of a head, but must turn an even number", config.source(),
                     head_size);
  const bool is_long = type == "longrope" || type == "su";

  Rotary rotary{.longest = context};
  Stretch stretch = [](Index /*i*/, double /*frequency*/) { return 1; };
  // Dynamic scaling starts only beyond the context.
  const double factor = type == "default" || type == "dynamic" || is_long ? 1 : rope.positive("factor", 1);
  if (type == "llama3") {
    stretch = llama3_stretch(rope, trained_length);
  } else if (type == "yarn") {
    stretch = yarn_stretch(rope, trained_length, theta, static_cast<double>(head_size));
    rotary.amplitude = static_cast<float>(yarn_amplitude(rope));
  } else if (type != "default" && type != "dynamic" && type != "linear" && !is_long && !is_proportional) {
    rope.refuse(type_key,
                "which is not implemented. These are: default, linear, dynamic, llama3, yarn, longrope, proportional.");
  }
  if (type != "default" && !is_long && !is_proportional && !rope.has("factor"))
    rope.refuse("factor", "but this kind of scaling needs it");

  for (Index i = 0; i < head_size / 2; ++i) {
    const double frequency =
        i >= turned / 2 ? 0 : std::pow(theta, -2.0 * static_cast<double>(i) / static_cast<double>(head_size));
    const double share = std::clamp(stretch(i, frequency), 0.0, 1.0);
    rotary.frequencies.push_back(static_cast<float>(std::lerp(frequency, frequency / factor, share)));
  }
  if (is_long) apply_short_factors(rope, trained_length, rotary);
  // Past the first context, Llama 4's scaling makes the queries grow. We stay below that.
  if (yarn_weight(rope, "llama_4_scaling_beta") > 0)
    rotary.longest = std::min(context, static_cast<Index>(trained_length));
  return rotary;
}

float yarn_score_factor(const Config& config) {
  const Config rope = rope_of(config);
  if (rope.text("rope_type", rope.text("type", "default")) == "default") return 1;
  return static_cast<float>(std::pow(yarn_magnitude(rope, yarn_weight(rope, "mscale_all_dim")), 2));
}

HostMatrix rotary_table(const Rotary& rotary, Index positions) {
  const Index half = std::ssize(rotary.frequencies);
  HostMatrix table = host_matrix(DType::f32, positions, 2 * half);
  for (Index position = 0; position < positions; ++position) {
    for (Index i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * rotary.frequencies[i];
      *table.at<float>(position, i) = std::cos(angle) * rotary.amplitude;
      *table.at<float>(position, half + i) = std::sin(angle) * rotary.amplitude;
    }
  }
  return table;
}

HostMatrix alibi_table(Alibi kind, Index heads, Index positions, float scale) {
  // A geometric series for the largest power of two of heads. The others take the slopes halfway between.
  const auto regular = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  std::vector<float> slopes(heads);
  for (Index head = 0; head < heads; ++head) {
    const double step = head < regular ? static_cast<double>(head + 1) : static_cast<double>(head - regular) + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-8 * step / static_cast<double>(regular)));
  }
  std::vector<float> distances(positions);
  for (Index position = 0; position < positions; ++position) distances[position] = static_cast<float>(position);
  const auto round = [&](HostView values) {
    if (kind == Alibi::before_scaling) round_to_bf16(values);
  };
  round(view_of(slopes));
  round(view_of(distances));

  HostMatrix table = host_matrix(DType::f32, heads, positions);
  const float factor = kind == Alibi::before_scaling ? 1 : 1 / scale;
  for (Index i = 0; i < table.size(); ++i)
    *table.at<float>(0, i) = slopes[i / positions] * distances[i % positions] * factor;
  round(table);
  return table;
}

// Each direction has half of the buckets. Half of those are for one distance each, and the rest grow geometrically.
std::vector<std::int32_t> distance_buckets(const RelativeBias& bias, Index length) {
  const Index half = bias.buckets / 2;
  const Index exact = half / 2;
  std::vector<std::int32_t> buckets;
  for (Index distance = 1 - length; distance < length; ++distance) {
    const Index size = std::abs(distance);
    // In f32, as in transformers, since some distances fall right on a border.
    const float share = std::log(static_cast<float>(std::max(size, exact)) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(static_cast<double>(bias.farthest) / static_cast<double>(exact)));
    const Index far = std::min(exact + static_cast<Index>(share * static_cast<float>(half - exact)), half - 1);
    buckets.push_back(static_cast<std::int32_t>((distance > 0 ? half : 0) + (size < exact ? size : far)));
  }
  return buckets;
}

}  // namespace gptq
