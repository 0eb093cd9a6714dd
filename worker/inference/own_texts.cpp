#include "worker/inference/own_texts.h"

#include <random>
#include <ranges>

#include "worker/inference/generate.h"

namespace gptq {
namespace {

/// Enough rows that the products, and not the reading of the weights, take the time.
constexpr Index kTextsTogether = 136;

Samples write_batch(Backend& backend, Decoder& decoder, const WritingJob& job, Range batch,
                    const std::function<void()>& after_step) {
  Samples texts(job.prompts.begin() + batch.begin, job.prompts.begin() + batch.end);
  std::vector<std::mt19937> randoms;
  for (Index text = batch.begin; text < batch.end; ++text) {
    std::seed_seq seed{job.seed, job.seed >> 32U, static_cast<std::uint64_t>(text)};
    randoms.emplace_back(seed);
  }
  decoder.start(batch.size());
  const DeviceMatrix ids = backend.allocate(DType::i32, 1, batch.size());
  Tokens tokens(texts.size());
  std::vector<float> uniforms(texts.size());
  for (Index position = 0; position + 1 < job.length; ++position) {
    for (auto [text, token, random, uniform] : std::views::zip(texts, tokens, randoms, uniforms)) {
      token = text[position];
      uniform = uniform_of(random());
    }
    const DeviceMatrix logits = decoder.step(tokens);
    backend.sample(logits, 1 / job.temperature, backend.copy_of(view_of(uniforms)), ids);
    backend.download(ids, view_of(tokens));
    for (auto [text, token] : std::views::zip(texts, tokens)) {
      if (std::ssize(text) == position + 1) text.push_back(token);
    }
    after_step();
  }
  return texts;
}

}  // namespace

Samples write_texts(Worker worker, const WritingJob& job, WeightFeed& feed,
                    const std::function<void(double)>& on_progress) {
  Decoder decoder(worker, job.model, {job.stored}, feed, job.length, Decoder::Texts::many);
  const Range own = share_of(std::ssize(job.prompts), worker.ranks.rank(), worker.ranks.size());
  const Index batches = ceil_div(own.size(), kTextsTogether);
  double steps = 0;
  const auto after_step = [&] { on_progress(++steps / static_cast<double>(batches * (job.length - 1))); };
  Samples texts;
  for (Index batch = 0; batch < batches; ++batch) {
    const Range part = share_of(own.size(), batch, batches);
    std::ranges::move(
        write_batch(worker.backend, decoder, job, {own.begin + part.begin, own.begin + part.end}, after_step),
        std::back_inserter(texts));
  }
  return texts;
}

}  // namespace gptq
