#include "worker/inference/scores.h"

#include <cmath>
#include <numeric>

namespace gptq {
namespace {

// The histogram's bins are half a percent wide.
constexpr double kKlBinsPerOctave = 128;
constexpr double kLeastKl = 0x1p-24;

}  // namespace

void Scores::add_term(Sum sum, double term) {
  sums_[sum] += term;
  sums_[sum + 1] += term * term;
}

void Scores::add_position(const float* row, bool predicts) {
  const double kl = row[kDivergence];
  ++sums_[kPositions];
  sums_[kAgreements] += row[kAgreement];
  add_term(kKl, kl);
  window_numerator_ += kl;
  ++window_denominator_;
  const double bin = kl > kLeastKl ? std::log2(kl / kLeastKl) * kKlBinsPerOctave : 0;
  ++sums_[kKlCounts + static_cast<int>(std::min<double>(bin, kKlBins - 1))];
  if (!predicts) return;
  ++sums_[kPredicted];
  add_term(kOwn, row[kLoss]);
  add_term(kReference, row[kReferenceLoss]);
  add_term(kDifference, row[kLoss] - row[kReferenceLoss]);
}

void Scores::add_states(Index tokens, double reference_squares, double difference_squares) {
  sums_[kPositions] += static_cast<double>(tokens);
  sums_[kStates] += reference_squares;
  sums_[kKl] += difference_squares;
  window_numerator_ += difference_squares;
  window_denominator_ += reference_squares;
}

void Scores::end_window() {
  const double numerator = std::exchange(window_numerator_, 0);
  const double denominator = std::exchange(window_denominator_, 0);
  ++sums_[kWindows];
  sums_[kWindowSums] += numerator * numerator;
  sums_[kWindowSums + 1] += denominator * denominator;
  sums_[kWindowSums + 2] += numerator * denominator;
}

void Scores::add(const Scores& other) {
  std::ranges::transform(sums_, other.sums_, sums_.begin(), std::plus());
}

Scores Scores::summed(Worker worker) const {
  Scores all;
  all.sums_ = worker.sum(sums_);
  return all;
}

bool Scores::is_finite() const {
  return std::isfinite(std::reduce(sums_.begin(), sums_.end()));
}

double Scores::mean(Sum sum) const {
  return sums_[sum] / std::max(1.0, sums_[sum >= kKl ? kPositions : kPredicted]);
}

double Scores::variance(Sum sum) const {
  const double count = sums_[sum == kKl ? kPositions : kPredicted];
  return count < 2 ? 0 : std::max(0.0, sums_[sum + 1] / count - mean(sum) * mean(sum)) / (count - 1);
}

double Scores::perplexity() const {
  return std::exp(mean(kOwn));
}

double Scores::divergence() const {
  return sums_[kStates] > 0 ? sums_[kKl] / sums_[kStates] : mean(kKl);
}

// The standard error of a ratio of two sums, over windows that are drawn independently.
double Scores::divergence_error() const {
  const double ratio = divergence();
  const double windows = sums_[kWindows];
  const double squares =
      sums_[kWindowSums] + ratio * ratio * sums_[kWindowSums + 1] - 2 * ratio * sums_[kWindowSums + 2];
  const double denominator = sums_[kStates] > 0 ? sums_[kStates] : sums_[kPositions];
  return windows < 2 ? 0 : std::sqrt(std::max(0.0, squares) * windows / (windows - 1)) / denominator;
}

double Scores::kl_percentile(double share) const {
  int bin = 0;
  for (double left = share * sums_[kPositions]; bin + 1 < kKlBins && sums_[kKlCounts + bin] < left; ++bin)
    left -= sums_[kKlCounts + bin];
  return bin == 0 ? 0 : kLeastKl * std::exp2((bin + 0.5) / kKlBinsPerOctave);
}

OrderedJson Scores::summary(bool compared) const {
  if (sums_[kStates] > 0) {
    const double error = std::sqrt(divergence());
    return {{"tokens", static_cast<Index>(sums_[kPositions])},
            {"relative_error", error},
            {"relative_error_error", error > 0 ? divergence_error() / (2 * error) : 0}};
  }
  const double own = perplexity();
  OrderedJson result{{"tokens", static_cast<Index>(sums_[kPredicted])},
                     {"perplexity", own},
                     {"perplexity_error", own * std::sqrt(variance(kOwn))}};
  if (!compared) return result;
  // The variance of own · loss − reference · its loss, in a form in which nothing large cancels.
  const double reference = std::exp(mean(kReference));
  const double paired = (own - reference) * (own * variance(kOwn) - reference * variance(kReference)) +
                        own * reference * variance(kDifference);
  result.update({{"reference_perplexity", reference},
                 {"perplexity_difference", own - reference},
                 {"perplexity_difference_error", std::sqrt(std::max(0.0, paired))},
                 {"kl", divergence()},
                 {"kl_error", std::max(std::sqrt(variance(kKl)), divergence_error())},
                 {"kl_p99", kl_percentile(0.99)},
                 {"top1_agreement", sums_[kAgreements] / std::max(1.0, sums_[kPositions])}});
  return result;
}

}  // namespace gptq
