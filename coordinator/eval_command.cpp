#include <spdlog/spdlog.h>

#include <cmath>
#include <deque>

#include "coordinator/calibration.h"
#include "coordinator/commands.h"
#include "coordinator/progress.h"
#include "coordinator/read_ahead.h"
#include "coordinator/session.h"
#include "storage/corpus/data_sets.h"
#include "worker/evaluate.h"

namespace gptq {
namespace {

constexpr Index kDefaultWindow = 2048;
constexpr Index kC4Windows = 256;

/// A model as the root has it.
struct OpenModel {
  explicit OpenModel(const ModelOptions& options)
      : files(open_model(options.model, options.revision)), config(read_config(*files)), weights(*files, config) {}

  std::unique_ptr<ModelFiles> files;
  Config config;
  ModelWeights weights;
};

Samples read_windows(const EvalOptions& options, ModelFiles& files, TokenLimits limits) {
  const bool is_c4 = options.text == "c4";
  const bool is_named = is_data_set(options.text);
  if (!is_named && !fs::exists(options.text))
    throw InputError("--text: '{}' is not a file or folder, nor one of c4, wikitext2 and ptb", options.text);
  const WindowShape shape{options.windows.value_or(is_c4 ? kC4Windows : Index{1} << 24),
                          window_length(options.length, kDefaultWindow, limits.context)};
  Corpus corpus =
      is_named ? open_data_set(options.text, Split::test, shape.count * shape.length) : Corpus(options.text);
  Samples windows = corpus.kind() == Corpus::Kind::tokens ? read_rows(corpus, limits, shape.count)
                    : corpus.kind() == Corpus::Kind::chats
                        ? first_chats(corpus, read_tokenizer(files), read_chat_template(files), shape)
                        : consecutive_windows(corpus, read_tokenizer(files), shape);
  check_samples(windows, options.text, limits.vocabulary);
  if (token_count(windows) == std::ssize(windows))
    throw InputError("{} has no window of two tokens or more to score", options.text);
  return windows;
}

Plan plan_scoring(const Resources& resources, const std::vector<ModelToScore>& models, const Samples& windows) {
  Workload workload;
  std::vector<ModelToScore> short_models;
  for (const ModelToScore& scored : models) {
    ModelToScore& brief = short_models.emplace_back(ModelToScore{scored.model, scored.form.distinct_layers()});
    brief.model = scored.model.with_layers(std::max<Index>(std::ssize(brief.form.grids), 1));
    add_chunks(workload, resources, scored.model, DType::f32, windows);
    workload.coordinator_bytes += ReadAhead::host_bytes(scored.model, scored.form, true);
  }
  workload.rehearse = [&](Worker worker, const Placement& placement) {
    WeightFeed nothing;
    evaluate(worker, short_models, std::vector(models.size(), &nothing), windows, placement, [] {});
  };
  return make_plan(resources, workload);
}

/// Collective.
Scores score(const Session& session, const std::vector<ModelToScore>& models, const std::deque<OpenModel>& opened,
             const Samples& windows) {
  const Plan plan = plan_scoring(session.resources, models, windows);
  session.commit_to(plan);
  std::vector<std::unique_ptr<WeightFeed>> owned_feeds;
  std::vector<WeightFeed*> feeds;
  double steps = 1;  // for the heads
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (!opened.empty()) opened[i].files->prefetch(opened[i].weights.store().shards());
    feeds.push_back(
        owned_feeds.emplace_back(open_feed(*session.rank.backend, opened.empty() ? nullptr : &opened[i].weights))
            .get());
    steps += static_cast<double>(models[i].model.layers);
  }
  Progress progress("Scoring");
  double done = 0;
  const Scores sums =
      evaluate(session.rank.worker(), models, feeds, windows, plan.placement, [&] { progress.update(++done / steps); });
  progress.update(1);

  if (!std::isfinite(sums.loss + sums.reference_loss + sums.divergence))
    throw Error("the model's logits are infinite or NaN on this text");
  return sums;
}

void print_scores(const EvalOptions& options, const Architecture& model, const Scores& scores, const Samples& windows) {
  const OrderedJson result = summarize(model, scores, windows, !options.reference.empty());
  if (options.json) return fmt::print("{}\n", result.dump());
  for (const auto& [name, value] : result.items()) {
    fmt::print("{:<22}{}\n", name, value.is_number_float() ? fmt::format("{:.6g}", value.get<double>()) : value.dump());
  }
}

}  // namespace

void run(const World& world, const EvalOptions& options) {
  const Session session(world, options.machine);
  std::vector<ModelOptions> names{options.source};
  if (!options.reference.empty()) names.push_back({options.reference});

  std::deque<OpenModel> opened;  // on the root
  std::vector<ModelToScore> models;
  for (const ModelOptions& name : names) {
    const Config config(session.from_root([&] { return opened.emplace_back(name).config.values(); }), "config.json");
    models.push_back({describe(config), session.from_root([&] { return opened.back().weights.form(); })});
  }
  const Architecture& model = models.front().model;
  const Architecture& reference = models.back().model;
  if ((model.is_encoder() || reference.is_encoder()) &&
      (models.size() == 1 || model.head().result_width != reference.head().result_width ||
       model.is_encoder() != reference.is_encoder()))
    throw InputError(
        "an encoder has no perplexity. Its states are compared with those of a --reference of the same shape.");
  if (model.vocabulary != reference.vocabulary) {
    throw InputError("{} has {} tokens and {} has {}, so they cannot be compared", options.source.model,
                     model.vocabulary, options.reference, reference.vocabulary);
  }
  const Samples windows = session.from_root([&] {
    return read_windows(options, *opened.front().files, {model.vocabulary, std::min(model.context, reference.context)});
  });
  spdlog::info("{} windows, {} tokens. {}.", windows.size(), token_count(windows), session.description());
  const Scores scores = score(session, models, opened, windows);
  if (world.is_root()) print_scores(options, model, scores, windows);
}

}  // namespace gptq
