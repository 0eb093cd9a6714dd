#include "worker/generate.h"

#include <random>

#include "worker/embedder.h"

namespace gptq {
namespace {

/// Enough rows that the products, and not the reading of the weights, take the time.
constexpr Index kTextsTogether = 128;

/// A whole model on the device, taking one token of each text at a time.
class Decoder {
 public:
  Decoder(Worker worker, const WritingJob& job, WeightFeed& feed)
      : backend_(worker.backend),
        model_(job.model),
        head_(job.model.head()),
        forward_(backend_, model_, model_.compute_type(backend_.traits(), job.stored), job.length),
        embedder_(worker, feed, model_, job.stored, first_tokens(model_.vocabulary), job.length, std::nullopt) {
    const auto receive = [&](const Stage& stage) {
      return receive_weights(worker, feed, stage, {job.stored}, forward_.compute_type());
    };
    for (Index layer = 0; layer < model_.layers; ++layer) {
      for (const Stage& stage : stages_.emplace_back(model_.stages(layer))) weights_.push_back(receive(stage));
    }
    weights_.push_back(receive(head_));
  }

  void start(Index texts, Index length) {
    caches_.clear();
    for (Index layer = 0; layer < model_.layers; ++layer) caches_.push_back(forward_.make_cache(texts, length));
  }

  /// Replaces each text's last token by one drawn to follow it.
  void step(Tokens& tokens, float temperature, const std::vector<float>& uniforms) {
    const Run run{std::ssize(tokens), 1};
    const DeviceMatrix ids = backend_.allocate(DType::i32, 1, run.sequences);
    std::array<DeviceMatrix, kBuffers> buffers{backend_.allocate(DType::f32, run.sequences, model_.hidden)};
    embedder_.embed(tokens, {&run, 1}, caches_.front().length, buffers[kResidual]);

    auto weights = weights_.begin();
    for (const std::vector<Stage>& layer : stages_) {
      for (const Stage& stage : layer) {
        if (stage.target != kResidual)
          buffers[stage.target] = backend_.allocate_operand(forward_.compute_type(), run.sequences, stage.result_width);
        forward_.run(stage, *weights++, {&run, 1}, buffers[stage.source], buffers[stage.target], &caches_[stage.layer]);
      }
    }
    const DeviceMatrix logits = backend_.allocate_operand(DType::f32, run.sequences, model_.vocabulary);
    forward_.run(head_, *weights, {}, buffers[kResidual], logits);
    backend_.sample(logits, 1 / temperature, backend_.copy_of(view_of(uniforms)), ids);
    backend_.download(ids, view_of(tokens));
  }

 private:
  Backend& backend_;
  const Architecture& model_;
  std::vector<std::vector<Stage>> stages_;
  Stage head_;
  Forward forward_;
  Embedder embedder_;
  std::vector<StageWeights> weights_;
  std::vector<KvCache> caches_;
};

Samples write_batch(Decoder& decoder, const WritingJob& job, Range batch, const std::function<void()>& after_step) {
  Samples texts(job.prompts.begin() + batch.begin, job.prompts.begin() + batch.end);
  std::vector<std::mt19937> randoms;
  for (Index text = batch.begin; text < batch.end; ++text) {
    std::seed_seq seed{job.seed, job.seed >> 32U, static_cast<std::uint64_t>(text)};
    randoms.emplace_back(seed);
  }
  decoder.start(batch.size(), job.length);
  Tokens tokens(texts.size());
  std::vector<float> uniforms(texts.size());
  for (Index position = 0; position + 1 < job.length; ++position) {
    for (std::size_t i = 0; i < texts.size(); ++i) {
      tokens[i] = texts[i][position];
      uniforms[i] = static_cast<float>(randoms[i]() >> 8U) * 0x1p-24F;  // the standard's distributions are not portable
    }
    decoder.step(tokens, job.temperature, uniforms);
    for (std::size_t i = 0; i < texts.size(); ++i) {
      if (std::ssize(texts[i]) == position + 1) texts[i].push_back(tokens[i]);
    }
    after_step();
  }
  return texts;
}

}  // namespace

Samples write_texts(Worker worker, const WritingJob& job, WeightFeed& feed,
                    const std::function<void(double)>& on_progress) {
  Decoder decoder(worker, job, feed);
  const Range own = share_of(std::ssize(job.prompts), worker.ranks.rank(), worker.ranks.size());
  const Index batches = ceil_div(own.size(), kTextsTogether);
  double steps = 0;
  const auto after_step = [&] { on_progress(++steps / static_cast<double>(batches * (job.length - 1))); };
  Samples texts;
  for (Index batch = 0; batch < batches; ++batch) {
    const Range part = share_of(own.size(), batch, batches);
    std::ranges::move(write_batch(decoder, job, {own.begin + part.begin, own.begin + part.end}, after_step),
                      std::back_inserter(texts));
  }
  return texts;
}

}  // namespace gptq
