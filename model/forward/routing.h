#pragma once

#include <span>

#include "model/description/architecture.h"

namespace gptq {

/// Which of a rank's tokens go to each expert of a layer, and with what share.
class Routing {
 public:
  struct Route {
    std::vector<std::int32_t> tokens;  ///< The tokens' numbers, in rising order.
    std::vector<float> shares;
    Index chosen = 0;  ///< How many of the tokens the router sent.
  };

  explicit Routing(Router router = {})
      : router_(std::move(router)), routes_(router_.experts + (router_.shared_share > 0 ? 1 : 0)) {}

  /// Routes the next tokens by the router's logits, one row each. The other two are the tensors that Router names.
  void add(std::span<const float> logits, std::span<const float> choice_bias = {},
           std::span<const float> expert_scales = {});

  /// An expert with under a quarter of the mean load is given other tokens too, with a share of zero. They change no
  /// result, but give it a sound Hessian.
  void top_up();

  [[nodiscard]] const Route& of(Index expert) const { return routes_[expert]; }

 private:
  struct Choice {
    Index expert;
    float share;
  };

  /// Rules out the experts of all but the best groups.
  void keep_best_groups(std::span<float> merits) const;
  [[nodiscard]] std::vector<Choice> choose(std::span<const float> logits, std::span<const float> choice_bias,
                                           std::span<const float> expert_scales) const;

  Router router_;
  std::vector<Route> routes_;
  std::int32_t tokens_ = 0;
};

}  // namespace gptq
