#include "worker/quantize/input_sizes.h"

#include <cmath>
#include <numeric>

namespace gptq {
namespace {

using Histogram = std::array<double, kMagnitudeBins>;

/// How much the first token counts in choosing an input scale. An MLP gives this attention sink a residual of a hundred
/// times the other tokens'. Norms follow, so only its relative error counts, and a scale that had room for it would
/// leave the others no levels.
constexpr float kWeightOfMassiveSink = 0.02F;

/// The magnitude in the middle of a histogram's bin.
double size_in(Index bin) {
  return std::ldexp(1 + (static_cast<double>(bin % kBinsPerOctave) + 0.5) / kBinsPerOctave,
                    static_cast<int>(bin / kBinsPerOctave) + kLowestOctave);
}

/// The expected squared error of a value of about that size.
double rounding_error(double size, double scale, InputGrid grid) {
  const double top = Grid::of(grid).top();
  const double reach = scale * (grid.is_float() ? kLargestE4m3 : grid.has_zero_points() ? top : top / 2);
  const double spacing = grid.is_float() ? std::max(scale * 0x1p-9, size / 12) : scale;
  const double excess = std::max(0.0, size - reach);
  return excess * excess + std::min(size * size, spacing * spacing / 12);
}

}  // namespace

InputSizes::InputSizes(Worker worker, HiddenStates& states, const DeviceStage& source, const Recipe& recipe)
    : backend_(worker.backend), counts_(backend_.allocate(DType::f32, source.stage.inputs, kMagnitudeBins)) {
  const bool per_token = recipe.inputs.per_token;
  const std::vector<float> ones(source.stage.inputs, 1);
  const DeviceMatrix no_weights = backend_.copy_of(view_of(ones));
  const DeviceMatrix of_sinks = backend_.allocate(DType::f32, counts_.rows, counts_.cols);
  backend_.zero(counts_);
  states.visit_inputs(source.stage, source.vectors, [&](const Chunk& chunk, DeviceView x) {
    const DeviceMatrix relative = backend_.allocate_operand(x.type, per_token ? x.rows : 0, x.cols);
    if (per_token) backend_.normalize({NormKind::rms, 1e-20F, no_weights}, x, relative);
    if (per_token) x = relative;
    backend_.count_magnitudes(x, counts_);
    if (source.stage.is_expert()) return true;  // its rows are not the chunk's
    if (recipe.sink_weight == 0) return true;
    visit_first_tokens(chunk, x, [&](DeviceView firsts, float length) {
      const float more =
          source.stage.after == Then::activate && !per_token ? kWeightOfMassiveSink - 1 : recipe.sink_weight * length;
      backend_.zero(of_sinks);
      backend_.count_magnitudes(firsts, of_sinks);
      backend_.blend({.a = counts_, .b = of_sinks, .factor = more, .target = counts_});
    });
    return true;
  });
  worker.ranks.sum(counts_);
}

void InputSizes::for_each_input(const std::function<void(Index, std::span<const float>)>& visit) const {
  for (const Range inputs : pieces_of({0, counts_.rows}, 1024)) {
    const std::vector<float> counts = backend_.values_of(counts_.row_block(inputs));
    for (Index i = 0; i < inputs.size(); ++i)
      visit(inputs.begin + i, std::span(counts).subspan(i * kMagnitudeBins, kMagnitudeBins));
  }
}

std::vector<float> InputSizes::squared_peaks() const {
  constexpr double kPower = 6;
  Histogram powers{};
  for (Index bin = 0; bin < kMagnitudeBins; ++bin) powers[bin] = std::pow(size_in(bin), kPower);
  std::vector<float> peaks(counts_.rows);
  for_each_input([&](Index input, std::span<const float> counts) {
    peaks[input] =
        static_cast<float>(std::pow(std::inner_product(counts.begin(), counts.end(), powers.begin(), 0.0), 2 / kPower));
  });
  return peaks;
}

float InputSizes::least_error_scale(InputGrid grid, std::span<const float> channel_scales,
                                    std::span<const float> weight_squares) const {
  Histogram costs{};
  for_each_input([&](Index input, std::span<const float> counts) {
    const Index shift = std::lround(std::log2(channel_scales[input]) * kBinsPerOctave);
    const double cost = weight_squares[input] / (channel_scales[input] * channel_scales[input]);
    for (Index bin = 0; bin < kMagnitudeBins; ++bin)
      costs[std::clamp<Index>(bin + shift, 0, kMagnitudeBins - 1)] += cost * counts[bin];
  });
  // Down to the smallest normal float16, which is what some loaders keep it in.
  constexpr Index kFirstCandidate = Index{-14 - kLowestOctave} * kBinsPerOctave;
  constexpr Index kLastCandidate = Index{15 - kLowestOctave} * kBinsPerOctave;
  std::pair<double, double> best{INFINITY, 1};
  for (Index candidate = kFirstCandidate; candidate < kLastCandidate; ++candidate) {
    double error = 0;
    for (Index bin = 0; bin < kMagnitudeBins; ++bin)
      error += costs[bin] > 0 ? costs[bin] * rounding_error(size_in(bin), size_in(candidate), grid) : 0;
    if (error < best.first) best = {error, size_in(candidate)};
  }
  return static_cast<float>(best.second);
}

}  // namespace gptq
