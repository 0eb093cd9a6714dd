#include <spdlog/spdlog.h>

#include <numeric>
#include <ranges>

#include "coordinator/cli/progress.h"
#include "coordinator/commands/commands.h"
#include "coordinator/commands/figures.h"
#include "coordinator/commands/scoring.h"
#include "coordinator/data/test_windows.h"
#include "coordinator/report/descriptions.h"
#include "storage/corpus/data_sets.h"

namespace gptq {
namespace {

TokenLimits check_models(const EvalOptions& options, const std::vector<ModelToScore>& models) {
  const Architecture& model = models.front().model;
  const Architecture& reference = models.back().model;
  if (!model.gives_logits() && models.size() == 1)
    throw InputError("{} has no perplexity. Its outputs are compared with those of a --reference.",
                     kind_of_model(model));
  if (model.output != reference.output || model.is_encoder() != reference.is_encoder() ||
      (!model.gives_logits() && model.head().result_width != reference.head().result_width)) {
    throw InputError("{} is {} with {} outputs, and {} is {} with {}, so they cannot be compared", options.source.model,
                     kind_of_model(model), model.head().result_width, options.reference, kind_of_model(reference),
                     reference.head().result_width);
  }
  if (model.vocabulary != reference.vocabulary) {
    throw InputError("{} has {} tokens and {} has {}, so they cannot be compared", options.source.model,
                     model.vocabulary, options.reference, reference.vocabulary);
  }
  return {model.vocabulary, std::min(model.context, reference.context)};
}

std::vector<Protocol> protocols_of(const EvalOptions& options) {
  std::vector<Protocol> protocols;
  std::ranges::copy_if(kProtocols, std::back_inserter(protocols), [&](const Protocol& protocol) {
    return options.protocol == "all" || options.protocol == protocol.name;
  });
  if (options.stride && protocols.back().stride == 0) throw InputError("--stride needs --protocol strided");
  if (protocols.size() > 1 && !is_data_set(options.text) && fs::is_other(options.text))
    throw InputError("--protocol all reads the text several times, so it cannot come through a pipe");
  return protocols;
}

/// Collective: scores all the windows, a round at a time. Only the root has `windows`.
OrderedJson score_rounds(const Session& session, const OpenModels& models, const TestWindows* windows) {
  OrderedJson result = session.from_root([&] { return windows->facts(); });
  const std::vector<Index> tokens = session.from_root([&] { return windows->tokens(); });
  const auto total = static_cast<double>(std::reduce(tokens.begin(), tokens.end()));
  spdlog::info("{} windows, {} tokens. {}.", result["windows"].dump(), total, session.description());
  Progress progress(fmt::format("Scoring ({})", result["protocol"].get<std::string>()));
  Scores scores;
  double done = 0;
  for (const auto [round, count] : std::views::enumerate(tokens)) {
    const auto size = static_cast<double>(count);
    scores.add(models.score(session.from_root([&] { return windows->round(round); }),
                            [&](double fraction) { progress.update((done + fraction * size) / total); }));
    done += size;
  }
  result.update(scores.summary(models.all().size() > 1));
  return result;
}

}  // namespace

void run(const World& world, const EvalOptions& options) {
  const Session session(world, options.machine);
  std::vector<ModelOptions> names{options.source};
  if (!options.reference.empty()) names.push_back({options.reference});
  const OpenModels models(session, names);
  const TokenLimits limits = check_models(options, models.all());
  const std::vector<Protocol> protocols = protocols_of(options);

  std::deque<TestWindows> windows;
  for (const Protocol& protocol : world.is_root() ? protocols : std::vector<Protocol>{})
    windows.emplace_back(options, protocol, models.files(), limits, session.resources);
  std::vector<OrderedJson> results(protocols.size());
  for (std::size_t i = 0; i < protocols.size(); ++i)
    results[i] = score_rounds(session, models, windows.empty() ? nullptr : &windows[i]);

  if (!world.is_root()) return;
  OrderedJson by_protocol;
  for (const OrderedJson& result : results) by_protocol[result["protocol"].get<std::string>()] = result;
  fmt::print(
      "{}", !options.json ? side_by_side(results) : (results.size() > 1 ? by_protocol : results.front()).dump() + '\n');
}

}  // namespace gptq
