#include "coordinator/data/self_calibration.h"

#include <random>
#include <ranges>

#include "coordinator/cli/progress.h"
#include "coordinator/job/read_ahead.h"
#include "worker/inference/own_texts.h"

namespace gptq {
namespace {

// These choices were measured: see docs/calibration.md.
constexpr Index kTextLength = 64;
constexpr float kTemperature = 1.1F;  // real text surprises a model more than its own does

/// Left alone, a model writes tidy lessons. These steer it to the news, shops, forums and diaries of the web.
constexpr std::array kOpenings{"Welcome to",
                               "Posted by",
                               "We offer",
                               "Last week I",
                               "Police said",
                               "Join us on",
                               "Thanks for",
                               "Hi guys, my",
                               "Shop our",
                               "The city council",
                               "Call today for",
                               "So yesterday",
                               "Located in",
                               "In the second half,",
                               "Free shipping on",
                               "Shares of",
                               "This recipe",
                               "She was born in",
                               "Tickets for",
                               "Has anyone tried",
                               "Our team of",
                               "The album",
                               "Sorry,",
                               "On Tuesday, the",
                               "Download the",
                               "I love this",
                               "Book your",
                               "The court",
                               "Features:",
                               "Congratulations to",
                               "Wow,",
                               "By using this"};

/// Many short texts cover more subjects than a few long ones, and their cache is smaller. They are joined into samples.
WindowShape shape_of_texts(WindowShape samples) {
  const Index length = std::min(samples.length, kTextLength);
  return {ceil_div(samples.tokens() + held_out_shape(samples).tokens(), length), length};
}

/// How the model's chat template opens a user's turn, if it is one that we know. The model then writes both sides.
Tokens chat_opening(ModelFiles& files, const Tokenizer& tokenizer) {
  const std::string chat_template = chat_template_text(files);
  for (const auto& [marker, rest] : {std::pair<std::string, std::string>{"<|im_start|>", "user\n"},
                                     {"<|start_header_id|>", "user<|end_header_id|>\n\n"},
                                     {"<|user|>", "\n"}}) {
    if (chat_template.contains(marker)) return tokenizer.encode(marker + rest);
  }
  return {};
}

Samples make_prompts(ModelFiles& files, const Architecture& model, WindowShape texts, std::uint64_t seed) {
  const Tokenizer tokenizer = read_tokenizer(files);
  const Tokens chat = chat_opening(files, tokenizer);
  std::mt19937_64 random(seed);
  Samples prompts;
  for (Index text = 0; text < texts.count; ++text) {
    Tokens& prompt = prompts.emplace_back();
    if (const auto bos = tokenizer.bos()) prompt.push_back(*bos);
    // Of eight texts, two start from a random token, which reaches other languages and code. One of those is a chat.
    if (text % 4 < 3) {
      prompt.append_range(tokenizer.encode(kOpenings[random() % kOpenings.size()]));
    } else {
      if (text % 8 == 3) prompt.append_range(chat);
      prompt.push_back(static_cast<Token>(random() % model.vocabulary));
    }
    prompt.resize(std::min(std::ssize(prompt), texts.length));
  }
  check_samples(prompts, files.name(), model.vocabulary);
  return prompts;
}

}  // namespace

Plan plan_own_samples(const Resources& resources, const Architecture& model, DType stored, WindowShape shape) {
  const WindowShape texts = shape_of_texts(shape);
  const WritingJob job{model.as_language_model(), stored, Samples(texts.count, Tokens{0}), texts.length};
  const auto rehearse = [&](Worker worker, const Placement& /*placement*/) {
    WeightFeed nothing;
    write_texts(worker, job, nothing, [](double /*fraction*/) {});
  };
  return make_plan(resources,
                   {.rehearse = rehearse,
                    .coordinator_bytes = ReadAhead::host_bytes(job.model, {stored}, true) + bookkeeping_bytes(model),
                    .advice = "'--calibration self' holds the whole model in memory. With '--calibration c4' or a file "
                              "of text, one layer is enough."});
}

CalibrationSet write_own_samples(const Session& session, const Architecture& model, DType stored,
                                 const Calibration& calibration, const ModelWeights* weights,
                                 const std::function<void()>& before_work) {
  const WindowShape texts = shape_of_texts(calibration.shape);
  WritingJob job{model.as_language_model(), stored, {}, texts.length, calibration.seed, kTemperature};
  job.prompts = session.from_root([&] { return make_prompts(weights->store().files(), job.model, texts, job.seed); });
  session.commit_to(plan_own_samples(session.resources, job.model, stored, calibration.shape));
  before_work();

  std::optional<Progress> progress;  // starts once the model is loaded
  const auto feed = open_feed(*session.rank.backend, weights, 0, job.model.head());
  const Samples own = write_texts(session.rank.worker(), job, *feed, [&](double fraction) {
    if (!progress)
      progress.emplace("Writing calibration text");
    else
      progress->update(fraction);
  });
  session.rank.backend->reserve(0);

  Tokens joined;
  for (const std::string& share : session.world.all_gather(Json(own).dump())) {
    for (const Tokens& text : Json::parse(share).get<Samples>()) joined.insert(joined.end(), text.begin(), text.end());
  }
  const WindowShape held_out = held_out_shape(calibration.shape);
  const auto windows = [&](Index first, WindowShape shape) {
    return std::span(joined).subspan(first, shape.tokens()) | std::views::chunk(shape.length) |
           std::ranges::to<Samples>();
  };
  return hold_out({windows(0, calibration.shape), windows(calibration.shape.tokens(), held_out)}, held_out);
}

}  // namespace gptq
