#include "model/positions.h"

#include <bit>
#include <cmath>
#include <functional>
#include <numbers>
#include <set>

#include "kernels/host_math.h"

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
      "rope_type",        "type",      "rope_theta", "factor",   "low_freq_factor", "high_freq_factor",
      "attention_factor", "beta_fast", "beta_slow",  "truncate", "finetuned",       "original_max_position_embeddings"};
  for (const auto& item : rope.values().items()) {
    if (!known_keys.contains(item.key())) rope.refuse_unless(item.key(), item.key() == "partial_rotary_factor" ? 1 : 0);
  }
}

void round_to_bf16(HostView values) {
  const HostMatrix narrow = host_matrix(DType::bf16, values.rows, values.cols);
  convert(values, narrow);
  convert(narrow, values);
}

}  // namespace

Rotary read_rotary(const Config& config, Index head_size, Index context) {
  const Config rope = config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  refuse_unknown_keys(rope);
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  const double theta = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  const std::string trained_key = "original_max_position_embeddings";
  const auto trained_length = static_cast<double>(config.size(trained_key, rope.size(trained_key, context)));

  Rotary rotary;
  Stretch stretch = [](Index /*i*/, double /*frequency*/) { return 1; };
  // Dynamic scaling starts only beyond the context.
  const double factor = type == "default" || type == "dynamic" ? 1 : rope.positive("factor", 1);
  if (type == "llama3") {
    stretch = llama3_stretch(rope, trained_length);
  } else if (type == "yarn") {
    stretch = yarn_stretch(rope, trained_length, theta, static_cast<double>(head_size));
    rotary.amplitude = static_cast<float>(rope.positive("attention_factor", 1 + 0.1 * std::log(std::max(factor, 1.0))));
  } else if (type != "default" && type != "dynamic" && type != "linear") {
    rope.refuse(type_key, "which is not implemented. These are: default, linear, dynamic, llama3, yarn.");
  }
  if (type != "default" && !rope.has("factor")) rope.refuse("factor", "but this kind of scaling needs it");

  for (Index i = 0; i < head_size / 2; ++i) {
    const double frequency = std::pow(theta, -2.0 * static_cast<double>(i) / static_cast<double>(head_size));
    const double share = std::clamp(stretch(i, frequency), 0.0, 1.0);
    rotary.frequencies.push_back(static_cast<float>(std::lerp(frequency, frequency / factor, share)));
  }
  return rotary;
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

HostMatrix alibi_table(Index heads, Index positions) {
  // A geometric series for the largest power of two of heads. The others take the slopes halfway between.
  const auto regular = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  std::vector<float> slopes(heads);
  for (Index head = 0; head < heads; ++head) {
    const double step = head < regular ? static_cast<double>(head + 1) : static_cast<double>(head - regular) + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-8 * step / static_cast<double>(regular)));
  }
  std::vector<float> distances(positions);
  for (Index position = 0; position < positions; ++position) distances[position] = static_cast<float>(position);
  round_to_bf16(view_of(slopes));
  round_to_bf16(view_of(distances));

  HostMatrix table = host_matrix(DType::f32, heads, positions);
  for (Index i = 0; i < table.size(); ++i) *table.at<float>(0, i) = slopes[i / positions] * distances[i % positions];
  round_to_bf16(table);
  return table;
}

}  // namespace gptq
