#include <spdlog/spdlog.h>

#include <cmath>

#include "coordinator/commands/commands.h"
#include "coordinator/commands/figures.h"
#include "coordinator/commands/scoring.h"
#include "coordinator/commands/transcript.h"
#include "coordinator/data/calibration.h"
#include "coordinator/job/read_ahead.h"
#include "coordinator/plan/machine_rates.h"
#include "coordinator/report/descriptions.h"
#include "model/tokenizer/unicode.h"
#include "worker/inference/generate.h"
#include "worker/ranks/machine.h"
#include "worker/ranks/phases.h"

namespace gptq {
namespace {

constexpr Index kUsualTokens = 256;

struct Request {
  Tokens prompt;
  Index most = 0;
  Tokens endings;

  [[nodiscard]] Index longest() const { return std::ssize(prompt) + most; }
};

Request read_request(const GenerateOptions& options, ModelFiles& files, const Architecture& model) {
  if (!model.gives_logits()) throw InputError("{} writes no text", kind_of_model(model));
  if (!options.prompt && !options.benchmark) throw InputError("--prompt is required, unless --benchmark is given");
  const std::string prompt = options.prompt.value_or("The");
  if (!is_utf8(prompt)) throw InputError("--prompt is not UTF-8");
  if (options.chat && chat_template_text(files).empty())
    throw InputError("--chat was given, but {} has no chat template", files.name());
  const Tokenizer tokenizer = read_tokenizer(files);
  const Json turn{{"role", "user"}, {"content", prompt}};
  Request request{
      tokenizer.encode(options.chat ? read_chat_template(files).render(Json::array({turn}), true) : prompt)};
  if (const auto bos = tokenizer.bos();
      bos && !options.chat && (request.prompt.empty() || request.prompt.front() != bos))
    request.prompt.insert(request.prompt.begin(), *bos);
  if (request.prompt.empty()) throw InputError("--prompt is empty, and the model has no token that starts a text");
  check_samples({request.prompt}, "--prompt", model.vocabulary);

  const Index room = model.context - std::ssize(request.prompt);
  request.most = options.benchmark.value_or(options.tokens.value_or(std::clamp<Index>(room, 1, kUsualTokens)));
  if (request.most > room) {
    throw InputError("the prompt's {} tokens and {} more do not fit the model's context of {}", request.prompt.size(),
                     request.most, model.context);
  }
  if (!options.benchmark) request.endings = read_ending_tokens(files);
  return request;
}

Plan plan_generating(Resources resources, const ModelToScore& subject, const Request& request) {
  // Extra memory, since decoding steps of other sizes than the rehearsal's leave other gaps in the arena.
  constexpr Index kForGaps = 32 * kMiB;
  resources.ranks = 1;
  const auto rehearse = [&](Worker worker, const Placement& /*placement*/) {
    WeightFeed nothing;
    Decoder decoder(worker, subject.model, subject.layout, nothing, request.longest(), Decoder::Texts::one);
    const Generator generator(worker.backend, decoder, Tokens(request.longest()), {});
  };
  Plan plan = make_plan(resources, {.rehearse = rehearse,
                                    .coordinator_bytes = ReadAhead::host_bytes(subject.model, subject.layout, true) +
                                                         bookkeeping_bytes(subject.model)});
  plan.arena_bytes += kForGaps;
  return plan;
}

/// Generates the text on the root. Returns it, with the measured times under a key of their own.
OrderedJson write_text(const Session& session, const GenerateOptions& options, const OpenModels& models,
                       const Request& request) {
  Backend& backend = *session.rank.backend;
  const ModelToScore& subject = models.all().front();
  Transcript transcript(read_vocabulary(models.files()), options.chat, options.json);
  Communicator alone;
  const auto feed = models.open_feed(0);
  Decoder decoder({backend, alone}, subject.model, subject.layout, *feed, request.longest(), Decoder::Texts::one);
  Generator generator(backend, decoder, request.prompt, {options.temperature, options.top_p, options.seed});
  Tokens tokens;
  std::vector<double> seconds;
  Scores scores;
  while (std::ssize(tokens) < request.most &&
         (tokens.empty() || !std::ranges::contains(request.endings, tokens.back()))) {
    const double start = seconds_now();
    tokens.push_back(generator.next());
    seconds.push_back(seconds_now() - start);
    if (options.check) generator.score(scores);
    transcript.add(tokens.back());
  }
  OrderedJson figures = OrderedJson::object();
  if (options.benchmark) {
    std::ranges::sort(seconds.begin() + 1, seconds.end());  // the first token came with the prompt
    figures = {{"ms_per_token", 1000 * seconds[(seconds.size() + 1) / 2]},
               {"peak_host_bytes", peak_resident_bytes()},
               {"bytes_per_token", decoder.bytes_per_token()}};
    if (backend.traits().kind != DeviceKind::cpu) figures["peak_gpu_bytes"] = backend.peak_bytes();
  }
  if (options.check) figures["perplexity"] = scores.perplexity();
  return {{"text", transcript.finish()}, {"prompt_ids", request.prompt}, {"token_ids", tokens}, {"figures", figures}};
}

void add_bandwidth(Backend& backend, OrderedJson& figures) {
  const double reached = figures["bytes_per_token"].get<double>() / figures["ms_per_token"].get<double>() * 1000;
  const double limit = measure_bandwidth(backend);
  figures.update(
      {{"gb_per_second", reached / 1e9}, {"machine_gb_per_second", limit / 1e9}, {"bandwidth_share", reached / limit}});
}

/// Collective: the same tokens through `eval`'s whole pass, which shares neither the cache nor the products.
double perplexity_in_eval(const OpenModels& models, const OrderedJson& written) {
  Tokens all = written["prompt_ids"];
  const Index skipped = std::ssize(all) - 1;
  all.append_range(written["token_ids"].get<Tokens>());
  return models.score({{all}, {skipped}}, [](double /*fraction*/) {}).perplexity();
}

}  // namespace

void run(const World& world, const GenerateOptions& options) {
  const Session session(world, options.machine);
  const OpenModels models(session, {options.source});
  const ModelToScore& subject = models.all().front();
  const Request request = world.is_root() ? read_request(options, models.files(), subject.model) : Request{};
  session.commit_to(world.is_root() ? plan_generating(session.resources, subject, request) : Plan{});
  OrderedJson written = session.from_root([&] { return write_text(session, options, models, request); });

  OrderedJson figures = written["figures"];
  if (options.check) figures["eval_perplexity"] = perplexity_in_eval(models, written);
  if (!world.is_root()) return;
  if (options.benchmark) add_bandwidth(*session.rank.backend, figures);
  written.erase("figures");
  written.update(figures);
  fmt::print("{}", options.json ? written.dump() + '\n' : side_by_side({figures}));

  // Where activations are rounded, a difference in the last bit can move one by a whole level.
  const double tolerance = subject.layout.any_grid([](const Grid& grid) { return grid.inputs.rounds(); }) ? 0.1 : 0.005;
  if (options.check &&
      !(std::abs(figures["perplexity"].get<double>() / figures["eval_perplexity"].get<double>() - 1) < tolerance)) {
    static_cast<void>(std::fflush(stdout));
    throw Error("the two perplexities differ by more than {}%. 'gptq-dist doctor' checks the device.", 100 * tolerance);
  }
}

}  // namespace gptq
