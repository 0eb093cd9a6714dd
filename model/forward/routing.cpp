#include "model/forward/routing.h"

#include <cmath>
#include <numeric>

namespace gptq {

void Routing::add(std::span<const float> logits) {
  std::vector<Index> ranked(router_.experts);
  for (; !logits.empty(); logits = logits.subspan(router_.experts), ++tokens_) {
    // A NaN counts as least, so that the order is one. The next Hessian reports it.
    const auto logit = [&](Index expert) { return std::isnan(logits[expert]) ? -INFINITY : logits[expert]; };
    std::ranges::iota(ranked, 0);
    std::ranges::partial_sort(ranked, ranked.begin() + router_.chosen, {},
                              [&](Index expert) { return std::pair{-logit(expert), expert}; });
    const auto weight = [&](Index expert) { return std::exp(logit(expert) - logit(ranked[0])); };
    const float total =
        std::transform_reduce(ranked.begin(), router_.renormalizes ? ranked.begin() + router_.chosen : ranked.end(),
                              0.0F, std::plus(), weight);
    for (const Index expert : std::span(ranked).first(router_.chosen)) {
      routes_[expert].tokens.push_back(tokens_);
      routes_[expert].shares.push_back(weight(expert) / total);
      ++routes_[expert].chosen;
    }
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
