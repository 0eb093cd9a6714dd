#include "coordinator/data/held_out.h"

#include <ranges>
#include <unordered_map>

namespace gptq {
namespace {

// Texts differ more than the tokens of one text do, so many short windows give a surer figure than a few long ones.
constexpr Index kWindowLength = 128;
constexpr Index kFewestWindows = 8;
constexpr Index kFewestTokens = 1024;
constexpr Range kHeldOutTokens{2048, 4096};
constexpr Index kSampleTokensForEach = 64;
/// What comes before a window's new tokens has to be run too, which may multiply the work by this much.
constexpr Index kMostOverhead = 3;

/// So many tokens in a row do not recur by chance.
constexpr Index kPhraseLength = 32;

auto phrases_of(const Tokens& tokens) {
  return tokens | std::views::slide(kPhraseLength) | std::views::transform([](const auto& phrase) {
           return std::string_view(reinterpret_cast<const char*>(phrase.data()), kPhraseLength * sizeof(Token));
         });
}

Index shared_start(const Tokens& window, const Samples& samples) {
  Index longest = 0;
  for (const Tokens& sample : samples)
    longest = std::max(longest, std::ranges::mismatch(window, sample).in1 - window.begin());
  return longest;
}

/// For each window, its longest stretch that has no phrase of the samples, and is not how one of them starts.
std::vector<Range> unseen_stretches(const Samples& windows, const Samples& samples) {
  std::unordered_map<std::string_view, bool> is_seen;
  for (const Tokens& window : windows) {
    for (const std::string_view phrase : phrases_of(window)) is_seen[phrase] = false;
  }
  for (const Tokens& sample : samples) {
    for (const std::string_view phrase : phrases_of(sample)) {
      if (const auto found = is_seen.find(phrase); found != is_seen.end()) found->second = true;
    }
  }
  std::vector<Range> stretches;
  for (const Tokens& window : windows) {
    Range& longest = stretches.emplace_back();
    Index start = shared_start(window, samples);
    const auto end_stretch = [&](Index end) {
      if (end - start > longest.size()) longest = {start, end};
    };
    for (const auto [position, phrase] : std::views::enumerate(phrases_of(window))) {
      if (!is_seen[phrase]) continue;
      end_stretch(position);
      start = std::max(start, position + kPhraseLength);
    }
    end_stretch(std::ssize(window));
  }
  return stretches;
}

Samples starts_of_last(const Samples& samples) {
  Index wanted = std::clamp(token_count(samples) / kSampleTokensForEach, Index{64}, kHeldOutTokens.end);
  Samples starts;
  for (auto sample = samples.rbegin(); sample != samples.rend() && wanted > 1; ++sample) {
    starts.emplace_back(std::from_range, *sample | std::views::take(wanted));
    wanted -= std::ssize(starts.back());
  }
  return starts;
}

}  // namespace

WindowShape held_out_shape(WindowShape samples) {
  const Index length = std::min(samples.length, kWindowLength);
  const Index tokens = std::clamp(samples.tokens() / kSampleTokensForEach, kHeldOutTokens.begin, kHeldOutTokens.end);
  return {ceil_div(tokens, length), length};
}

CalibrationSet hold_out(Draw drawn, WindowShape shape) {
  CalibrationSet set{std::move(drawn.samples)};
  drop_duplicates(drawn.spare);
  const std::vector<Range> stretches = unseen_stretches(drawn.spare, set.samples);
  Index unseen = 0;
  Index run = 0;
  for (auto [window, stretch] : std::views::zip(drawn.spare, stretches)) {
    const bool is_enough = std::ssize(set.held_out) >= shape.count && 16 * unseen >= 15 * shape.tokens();
    if (is_enough || run >= kMostOverhead * shape.tokens()) break;
    if (stretch.size() < std::max<Index>(2, shape.length / 8)) continue;
    window.resize(std::min(stretch.end, stretch.begin + shape.length));
    unseen += std::ssize(window) - stretch.begin;
    run += std::ssize(window);
    set.held_out.push_back(std::move(window));
  }
  if (seen_positions(set).empty()) set.held_out = starts_of_last(set.samples);
  return set;
}

std::vector<Index> seen_positions(const CalibrationSet& set) {
  std::vector<Index> seen;
  Index unseen = 0;
  for (const auto [window, stretch] : std::views::zip(set.held_out, unseen_stretches(set.held_out, set.samples))) {
    if (stretch.end != std::ssize(window)) return {};
    seen.push_back(stretch.begin);
    unseen += stretch.size();
  }
  return unseen >= kFewestTokens && std::ssize(seen) >= kFewestWindows ? seen : std::vector<Index>{};
}

}  // namespace gptq
