#pragma once

#include "model/description/json.h"
#include "worker/ranks/rank.h"

namespace gptq {

/// What is kept of any number of scored tokens, in a fixed amount of memory. Losses are in nats.
class Scores {
 public:
  /// Adds one row of Backend::score. A window's last position predicts nothing, but is still compared with the
  /// reference.
  void add_position(const float* row, bool predicts);
  /// For a model with no logits: adds the squares of the reference's outputs, and of how far the model's are from them.
  void add_states(Index tokens, double reference_squares, double difference_squares);
  /// Call it after the last position of each window.
  void end_window();
  void add(const Scores& other);

  /// Collective: the sum of all ranks' scores.
  [[nodiscard]] Scores summed(Worker worker) const;

  [[nodiscard]] bool is_finite() const;
  [[nodiscard]] double perplexity() const;
  /// The mean KL, or without logits the squared relative error.
  [[nodiscard]] double divergence() const;
  /// The standard error of `divergence`, estimated from how the windows differ.
  [[nodiscard]] double divergence_error() const;
  /// The figures that docs/evaluation.md describes. Those that need a reference model are left out unless `compared`.
  [[nodiscard]] OrderedJson summary(bool compared) const;

 private:
  /// Each mean is followed by the sum of its squares.
  enum Sum : std::uint8_t {
    kPredicted,
    kPositions,
    kAgreements,
    kStates,
    kWindows,
    kWindowSums,  ///< Over the windows, the squares of the divergence's numerator and denominator, and their product.
    kOwn = kWindowSums + 3,
    kReference = kOwn + 2,
    kDifference = kReference + 2,
    kKl = kDifference + 2,
    kKlCounts = kKl + 2,  ///< From here on, a histogram.
  };
  static constexpr int kKlBins = 4096;

  void add_term(Sum sum, double term);
  [[nodiscard]] double mean(Sum sum) const;
  /// The variance of that sum's mean, with the tokens taken as independent.
  [[nodiscard]] double variance(Sum sum) const;
  [[nodiscard]] double kl_percentile(double share) const;

  double window_numerator_ = 0;
  double window_denominator_ = 0;
  std::vector<double> sums_ = std::vector<double>(kKlCounts + kKlBins);
};

}  // namespace gptq
