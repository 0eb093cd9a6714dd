#include "worker/generate.h"

#include <numeric>
#include <random>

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
        stages_(job.model.stages()),
        head_(job.model.head()),
        forward_(backend_, model_, backend_.traits().compute_type(job.stored), job.length) {
    Tokens every_token(model_.vocabulary);
    std::iota(every_token.begin(), every_token.end(), 0);
    embedding_ = receive_embedding(worker, feed, model_, job.stored, every_token);
    const auto receive = [&](const Stage& stage) {
      return receive_weights(worker, feed, stage, {job.stored}, forward_.compute_type());
    };
    for (Index layer = 0; layer < model_.layers; ++layer) {
      for (const Stage& stage : stages_) weights_.push_back(receive(stage));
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
    const DeviceMatrix ids = backend_.copy_of(view_of(tokens));
    std::array<DeviceMatrix, kBuffers> buffers{backend_.allocate(DType::f32, run.sequences, model_.hidden)};
    backend_.gather_rows(embedding_, ids, buffers[kResidual]);

    auto weights = weights_.begin();
    for (KvCache& cache : caches_) {
      for (const Stage& stage : stages_) {
        if (stage.target != kResidual)
          buffers[stage.target] = backend_.allocate_operand(forward_.compute_type(), run.sequences, stage.result_width);
        forward_.run(stage, *weights++, {&run, 1}, buffers[stage.source], buffers[stage.target], &cache);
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
  std::vector<Stage> stages_;
  Stage head_;
  Forward forward_;
  DeviceMatrix embedding_;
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
