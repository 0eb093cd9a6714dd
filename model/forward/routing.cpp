#include "model/forward/routing.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>

namespace gptq {
namespace {

float sigmoid(float x) {
  return 1 / (1 + std::exp(-x));
}

/// The places of the `count` largest values, largest first. Ties go to the earlier place.
std::vector<Index> best_of(std::span<const float> values, Index count) {
  std::vector<Index> ranked(values.size());
  std::ranges::iota(ranked, 0);
  std::ranges::partial_sort(ranked, ranked.begin() + count, {}, [&](Index i) { return std::pair{-values[i], i}; });
  return ranked;
}

}  // namespace

void Routing::keep_best_groups(std::span<float> merits) const {
  const Index size = router_.experts / router_.groups;
  std::vector<float> of_groups(router_.groups);
  for (Index group = 0; group < router_.groups; ++group) {
    std::array<float, 2> best{};
    std::ranges::partial_sort_copy(merits.subspan(group * size, size), best, std::greater());
    of_groups[group] = best[0] + best[1];
  }
  for (const Index group : best_of(of_groups, router_.chosen_groups) | std::views::drop(router_.chosen_groups))
    std::ranges::fill(merits.subspan(group * size, size), -INFINITY);
}

std::vector<Routing::Choice> Routing::choose(std::span<const float> logits, std::span<const float> choice_bias,
                                             std::span<const float> expert_scales) const {
  // A NaN counts as least, so that the order is one. The next Hessian reports it.
  const auto logit = [&](Index expert) { return std::isnan(logits[expert]) ? -INFINITY : logits[expert]; };
  std::vector<float> merits(router_.experts);
  for (auto [expert, merit] : std::views::enumerate(merits))
    merit = router_.sigmoid ? sigmoid(logit(expert)) + (choice_bias.empty() ? 0 : choice_bias[expert]) : logit(expert);
  if (router_.chosen_groups < router_.groups) keep_best_groups(merits);
  const std::vector<Index> ranked = best_of(merits, router_.chosen);
  const auto weight = [&](Index expert) {
    return router_.sigmoid ? sigmoid(logit(expert)) : std::exp(logit(expert) - logit(ranked[0]));
  };
  const auto last = router_.renormalizes ? ranked.begin() + router_.chosen : ranked.end();
  const float total = router_.sigmoid && !router_.renormalizes
                          ? 1
                          : std::transform_reduce(ranked.begin(), last, 0.0F, std::plus(), weight) + 1e-20F;
  std::vector<Choice> choices;
  for (const Index expert : std::span(ranked).first(router_.chosen))
    choices.push_back(
        {expert, weight(expert) / total * router_.scale * (expert_scales.empty() ? 1 : expert_scales[expert])});
  if (router_.shared_share > 0)
    choices.push_back(
        {router_.experts, router_.shared_share * (router_.shared_gate.empty() ? 1 : sigmoid(logits.back()))});
  return choices;
}

void Routing::add(std::span<const float> logits, std::span<const float> choice_bias,
                  std::span<const float> expert_scales) {
  std::span<const float> last_row;
  std::vector<Choice> choices;
  for (const std::span<const float> row :
       logits | std::views::chunk(router_.experts + (router_.shared_gate.empty() ? 0 : 1))) {
    // All of a rehearsal's rows are equal, and choosing for each would be most of the plan's time.
    if (last_row.empty() || std::memcmp(row.data(), last_row.data(), row.size_bytes()) != 0)
      choices = choose(row, choice_bias, expert_scales);
    last_row = row;
    for (const auto [expert, share] : choices) {
      routes_[expert].tokens.push_back(tokens_);
      routes_[expert].shares.push_back(share);
      ++routes_[expert].chosen;
    }
    ++tokens_;
  }
}

void Routing::top_up() {
  constexpr Index kFewest = 64;
  const Index wanted = std::min<Index>(tokens_, std::max(kFewest, tokens_ * router_.chosen / router_.experts / 4));
  for (Route& route : routes_) {
    if (route.chosen >= wanted) continue;
    Route fuller{.chosen = route.chosen};
    const Index others = tokens_ - route.chosen;
    Index next = 0;
    Index credit = 0;  // spreads the added tokens evenly
    for (std::int32_t token = 0; token < tokens_; ++token) {
      const bool sent = next < route.chosen && route.tokens[next] == token;
      if (!sent) credit += wanted - route.chosen;
      if (!sent && credit < others) continue;
      if (!sent) credit -= others;
      fuller.tokens.push_back(token);
      fuller.shares.push_back(sent ? route.shares[next++] : 0);
    }
    route = std::move(fuller);
  }
}

}  // namespace gptq
