#include "coordinator/calibration.h"

#include <spdlog/spdlog.h>

#include "kernels/error.h"
#include "storage/corpus/data_sets.h"

namespace gptq {
namespace {

constexpr Index kMostTokens = Index{1} << 26;
constexpr Index kTokensForEachHeldOut = 64;
constexpr Index kFewestHeldOut = 64;
constexpr Index kMostHeldOut = 4096;
constexpr WindowShape kPaperShape{128, 2048};

/// The GPTQ paper's amount for its sizes of model, and below them about 20 tokens a column of the widest Hessian.
Index default_tokens(const Architecture& model) {
  const Index most = kPaperShape.count * kPaperShape.length;
  const bool is_large = parameter_count(model) > 6'000'000'000;  // "7B" models start at 6.7
  const Index sparsity = model.mlp.mixture.experts / std::max<Index>(model.mlp.mixture.chosen, 1);
  return is_large ? most : std::min(most, round_up(20 * widest_input(model) * std::max<Index>(sparsity, 1), 8192));
}

}  // namespace

Index parameter_count(const Architecture& model) {
  Index layer = 0;
  for (const Stage& stage : model.stages()) layer += stage.inputs * stage.outputs();
  return model.layers * layer + (model.tied ? 1 : 2) * model.vocabulary * model.hidden;
}

Index widest_input(const Architecture& model) {
  return std::ranges::max(model.stages(), {}, &Stage::inputs).inputs;
}

Index window_length(std::optional<Index> asked, Index otherwise, Index context) {
  if (asked > context)
    throw InputError("--seq-len is {}, but the model's context is {} tokens", asked.value(), context);
  return asked.value_or(std::min(otherwise, context));
}

Calibration choose_calibration(const CalibrationOptions& options, const Architecture& model) {
  const Index tokens = default_tokens(model);
  const Index length = window_length(options.length, tokens <= 65536 ? 512 : kPaperShape.length, model.context);
  Calibration calibration{.shape = {options.samples.value_or(ceil_div(tokens, length)), length}, .seed = options.seed};
  if (calibration.shape.count * length > kMostTokens) {
    throw InputError("{} samples of {} tokens are more than the limit of {} tokens", calibration.shape.count, length,
                     kMostTokens);
  }
  if (options.source == "self" && model.is_encoder())
    throw InputError("an encoder cannot write its own calibration text. Use c4 or a file.");
  const bool is_small =
      !model.is_encoder() && model.mlp.mixture.experts == 0 && parameter_count(model) <= 1'000'000'000;
  calibration.name = options.source != "auto" ? options.source : is_small ? "self" : "c4";
  if (calibration.name == "self") {
    calibration.source = Calibration::Source::self;
  } else if (is_data_set(calibration.name)) {
    calibration.source = Calibration::Source::data_set;
  } else if (!fs::exists(options.source)) {
    throw InputError("--calibration: '{}' is not a file or folder, nor one of auto, self, c4, wikitext2 and ptb",
                     options.source);
  }
  return calibration;
}

WindowShape with_held_out(WindowShape shape) {
  return {shape.count + std::min(ceil_div(shape.count, kTokensForEachHeldOut), ceil_div(kMostHeldOut, shape.length)),
          shape.length};
}

CalibrationSet set_aside(Samples windows, Index count) {
  const bool spare = std::ssize(windows) > count;
  CalibrationSet set{.is_held_out = spare};
  Index wanted =
      std::clamp(token_count(windows) / (kTokensForEachHeldOut + (spare ? 1 : 0)), kFewestHeldOut, kMostHeldOut);
  for (Index i = std::ssize(windows) - 1; i >= (spare ? count : 0) && wanted > 1; --i) {
    set.held_out.emplace_back(windows[i].begin(), windows[i].begin() + std::min(wanted, std::ssize(windows[i])));
    wanted -= std::ssize(set.held_out.back());
  }
  if (spare) windows.resize(count);
  set.samples = std::move(windows);
  return set;
}

CalibrationSet read_samples(const CalibrationOptions& options, ModelFiles& files, const Architecture& model) {
  const Calibration calibration = choose_calibration(options, model);
  const WindowShape shape = with_held_out(calibration.shape);
  Corpus corpus = calibration.source == Calibration::Source::data_set
                      ? open_data_set(calibration.name, Split::train, shape.count * shape.length)
                      : Corpus(calibration.name);
  Samples samples;
  Index count = calibration.shape.count;
  if (corpus.kind() == Corpus::Kind::tokens) {
    if (options.samples || options.length)
      spdlog::warn("{} holds input_ids, which are used as they are: --samples and --seq-len do not apply",
                   calibration.name);
    samples = read_rows(corpus, {model.vocabulary, model.context}, std::numeric_limits<Index>::max());
    count = std::ssize(samples);
  } else if (corpus.kind() == Corpus::Kind::chats) {
    // Conversations are often short, so unless their number is given, as many are taken as make the usual tokens.
    const Index tokens = shape.count * shape.length;
    samples = sample_chats(corpus, read_tokenizer(files), read_chat_template(files),
                           {options.samples ? shape.count : tokens, shape.length}, tokens, calibration.seed);
    if (!options.samples)
      count = std::ssize(samples) -
              (token_count(samples) >= tokens ? std::ssize(samples) * (shape.count - count) / shape.count : 0);
  } else {
    samples = sample_windows(corpus, read_tokenizer(files), shape, calibration.seed);
  }
  if (std::ssize(samples) < count)
    spdlog::warn("{} has text for only {} of {} samples", calibration.name, samples.size(), count);
  check_samples(samples, calibration.name, model.vocabulary);
  return set_aside(std::move(samples), count);
}

CalibrationSet placeholder_samples(WindowShape shape, const Architecture& model) {
  Samples samples(with_held_out(shape).count, Tokens(shape.length));
  Index next = 0;
  for (Tokens& sample : samples)
    std::ranges::generate(sample, [&] { return static_cast<Token>(next++ % model.vocabulary); });
  return set_aside(std::move(samples), shape.count);
}

void check_samples(const Samples& samples, const std::string& source, Index vocabulary) {
  if (samples.empty()) throw InputError("{} holds no tokens", source);
  for (const Tokens& sample : samples) {
    const Token most = std::ranges::max(sample);
    if (most >= vocabulary)
      throw InputError("the tokenizer gives the id {}, but the model has only {} tokens", most, vocabulary);
  }
}

}  // namespace gptq
