#include "coordinator/commands/scoring.h"

#include "coordinator/job/read_ahead.h"

namespace gptq {

OpenModels::OpenModels(const Session& session, const std::vector<ModelOptions>& names) : session_(session) {
  for (const ModelOptions& name : names) {
    const Config config(session.from_root([&] { return opened_.emplace_back(name).config.values(); }), "config.json");
    const bool side_head = session.from_root([&] { return has_side_head(*opened_.back().files); });
    models_.push_back(
        {describe(config, side_head), session.from_root([&] { return opened_.back().weights.layout(); })});
  }
}

std::unique_ptr<WeightFeed> OpenModels::open_feed(std::size_t which) const {
  const ModelWeights* weights = opened_.empty() ? nullptr : &opened_[which].weights;
  if (weights != nullptr) weights->store().files().prefetch(weights->store().shards());
  return gptq::open_feed(*session_.rank.backend, weights);
}

Plan OpenModels::plan_scoring(const Windows& windows) const {
  Workload workload;
  std::vector<ModelToScore> short_models;
  for (const ModelToScore& scored : models_) {
    const std::vector<Index> layers = scored.layout.distinct_layers(scored.model);
    short_models.push_back({scored.model.with_layers(layers), scored.layout.with_layers(layers)});
    add_chunks(workload, session_.resources, scored.model, DType::f32, {{.samples = &windows.samples}});
    workload.coordinator_bytes +=
        ReadAhead::host_bytes(scored.model, scored.layout, true) + bookkeeping_bytes(scored.model);
  }
  workload.rehearse = [&](Worker worker, const Placement& placement) {
    WeightFeed nothing;
    evaluate(worker, short_models, std::vector(models_.size(), &nothing), windows, placement, [] {});
  };
  return make_plan(session_.resources, workload);
}

Scores OpenModels::score(const Windows& windows, const std::function<void(double)>& on_progress) const {
  const Plan plan = plan_scoring(windows);
  session_.commit_to(plan);
  std::vector<std::unique_ptr<WeightFeed>> owned_feeds;
  std::vector<WeightFeed*> feeds;
  double steps = 1;  // progress counts one step for each layer, and one for the heads
  for (std::size_t i = 0; i < models_.size(); ++i) {
    feeds.push_back(owned_feeds.emplace_back(open_feed(i)).get());
    steps += static_cast<double>(models_[i].model.layers);
  }
  double done = 0;
  Scores scores =
      evaluate(session_.rank.worker(), models_, feeds, windows, plan.placement, [&] { on_progress(++done / steps); });
  on_progress(1);
  if (!scores.is_finite()) throw Error("the model's logits are infinite or NaN on this text");
  return scores;
}

}  // namespace gptq
