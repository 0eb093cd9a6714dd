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

  explicit Routing(Router router = {}) : router_(std::move(router)), routes_(router_.experts) {}

  /// Routes the next tokens by their logits, one row each.
  void add(std::span<const float> logits);

  /// An expert with under a quarter of the mean load is given other tokens too, with a share of zero. They change no
  /// result, but give it a sound Hessian.
  void top_up();

  [[nodiscard]] const Route& of(Index expert) const { return routes_[expert]; }

 private:
  Router router_;
  std::vector<Route> routes_;
  std::int32_t tokens_ = 0;
};

}  // namespace gptq
