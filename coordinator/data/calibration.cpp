#include "coordinator/data/calibration.h"

#include <spdlog/spdlog.h>

#include <ranges>

#include "coordinator/cli/units.h"
#include "kernels/core/error.h"
#include "storage/corpus/data_sets.h"

namespace gptq {
namespace {

constexpr Index kMostTokens = Index{1} << 26;
constexpr Index kBytesToDrawToken = 24;
constexpr WindowShape kPaperShape{128, 2048};

/// The GPTQ paper's amount for its sizes of model, and below them about 20 tokens a column of the widest Hessian.
Index default_tokens(const Architecture& model) {
  const Index most = kPaperShape.tokens();
  const bool is_large = parameter_count(model) > 6'000'000'000;  // "7B" models start at 6.7
  const Router router = model.largest_router();
  const Index sparsity = router.experts / std::max<Index>(router.chosen, 1);
  return is_large ? most : std::min(most, round_up(20 * widest_input(model) * std::max<Index>(sparsity, 1), 8192));
}

/// A few more are drawn than are used. The choice of samples, and so every checkpoint, depends on this number.
WindowShape with_margin(WindowShape shape) {
  return {shape.count + std::min(ceil_div(shape.count, 64), ceil_div(4096, shape.length)), shape.length};
}

/// Some spare windows turn out to be short, or to have text of the samples.
WindowShape spare_shape(WindowShape samples) {
  const WindowShape held_out = held_out_shape(samples);
  return {4 * held_out.count, held_out.length};
}

Draw draw_text(Corpus& corpus, ModelFiles& files, const Calibration& calibration) {
  const WindowShape shape = calibration.shape;
  Draw drawn = sample_windows(corpus, read_tokenizer(files), with_margin(shape), spare_shape(shape), calibration.seed);
  drawn.samples.resize(std::min(std::ssize(drawn.samples), shape.count));
  return drawn;
}

// Conversations are often short, so unless their number is given, as many are taken as make the usual tokens.
Draw draw_chats(Corpus& corpus, ModelFiles& files, const Calibration& calibration, bool counts_tokens,
                Repeats repeats) {
  const Tokenizer tokenizer = read_tokenizer(files);
  const ChatTemplate layout = read_chat_template(files);
  const WindowShape shape = calibration.shape;
  const WindowShape wide = with_margin(shape);
  ChatCutter cutter(tokenizer, layout, shape.length, repeats);
  DrawnChats found = sample_chats(corpus, cutter,
                                  {counts_tokens ? wide.tokens() : wide.count, wide.tokens(), spare_shape(shape).count},
                                  calibration.seed);
  Index count = shape.count;
  if (counts_tokens) {
    Index tokens = 0;
    for (const ChatCutter::Sample& chat : found.chats) tokens += std::ssize(chat.tokens);
    count = found.within_quota -
            (tokens >= wide.tokens() ? found.within_quota * (wide.count - shape.count) / wide.count : 0);
  }
  Draw drawn;
  CutTokens cut;
  for (ChatCutter::Sample& chat : found.chats) {
    const bool is_sample = std::ssize(drawn.samples) < count;
    if (is_sample) cut.add(chat);
    (is_sample ? drawn.samples : drawn.spare).push_back(std::move(chat.tokens));
  }
  cut.log();
  if (found.duplicates > 0) spdlog::info("{} duplicate conversations were dropped", found.duplicates);
  return drawn;
}

}  // namespace

Index parameter_count(const Architecture& model) {
  Index count = (model.tied ? 1 : 2) * model.vocabulary * model.hidden;
  for (const Stage& stage : model.all_stages()) count += stage.weights();
  return count;
}

Index widest_input(const Architecture& model) {
  return std::ranges::max(model.distinct_stages(), {}, &Stage::inputs).inputs;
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
  if (calibration.shape.tokens() > kMostTokens) {
    throw InputError("{} samples of {} tokens are more than the limit of {} tokens", calibration.shape.count, length,
                     kMostTokens);
  }
  if (options.source == "self" && !model.can_write())
    throw InputError("{} cannot write its own calibration text. Use c4 or a file.",
                     model.is_encoder() ? "an encoder" : "a model with no lm_head");
  const bool is_small =
      model.can_write() && model.largest_router().experts == 0 && parameter_count(model) <= 1'000'000'000;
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

CalibrationSet read_samples(const CalibrationOptions& options, ModelFiles& files, const Architecture& model,
                            Index memory, Repeats repeats) {
  const Calibration calibration = choose_calibration(options, model);
  const WindowShape shape = calibration.shape;
  Corpus corpus = calibration.source == Calibration::Source::data_set
                      ? open_data_set(calibration.name, Split::train, with_margin(shape).tokens())
                      : Corpus(calibration.name, memory);
  const bool has_rows = corpus.kind() == Corpus::Kind::tokens;
  const bool has_chats = corpus.kind() == Corpus::Kind::chats;
  // The plan comes after the draw, and its allowance for libraries covers a small one.
  if (const Index drawing = shape.tokens() * kBytesToDrawToken;
      !has_rows && drawing > std::max(memory / 2, 32 * kMiB)) {
    throw InputError("drawing {} tokens needs --host-memory {} or more", shape.tokens(), format_size(2 * drawing));
  }
  if (has_rows && (options.samples || options.length))
    spdlog::warn("{} holds input_ids, which are used as they are: --samples and --seq-len do not apply",
                 calibration.name);
  Draw drawn = has_rows ? Draw{read_rows(corpus, {model.vocabulary, model.context}, std::numeric_limits<Index>::max())}
               : has_chats ? draw_chats(corpus, files, calibration, !options.samples, repeats)
                           : draw_text(corpus, files, calibration);
  if (const Index dropped = repeats == Repeats::avoided ? drop_duplicates(drawn.samples) : 0; dropped > 0)
    spdlog::info("{} duplicate samples were dropped", dropped);
  if (!has_rows && (options.samples || !has_chats) && std::ssize(drawn.samples) < shape.count)
    spdlog::warn("{} has text for only {} of {} samples", calibration.name, drawn.samples.size(), shape.count);
  check_samples(drawn.samples, calibration.name, model.vocabulary);
  if (!drawn.spare.empty()) check_samples(drawn.spare, calibration.name, model.vocabulary);
  return hold_out(std::move(drawn), held_out_shape(shape));
}

CalibrationSet placeholder_samples(WindowShape shape, const Architecture& model) {
  const auto filled = [&](WindowShape windows) {
    Samples samples(windows.count, Tokens(windows.length));
    for (auto [place, token] : std::views::enumerate(samples | std::views::join))
      token = static_cast<Token>(place % model.vocabulary);
    return samples;
  };
  return {filled(shape), filled(held_out_shape(shape))};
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
