#include "worker/evaluate.h"

#include <deque>

namespace gptq {
namespace {

constexpr Index kLogitsAtOnce = 8 * kMiB;

/// A model's last hidden states and its head, which give logits for any rows of one chunk after another.
class Logits {
 public:
  Logits(Worker worker, const ModelToScore& scored, std::unique_ptr<HiddenStates> states, WeightFeed& feed)
      : head_(scored.model.head()),
        states_(std::move(states)),
        weights_(IncomingStage(worker, feed, head_, {scored.form.type}).unpack(DType::f32)),
        residual_(states_->pass(kResidual, head_.inputs, Access::read)),
        buffer_(worker.backend.allocate_operand(
            DType::f32, std::clamp<Index>(kLogitsAtOnce / head_.outputs(), 128, 1024), head_.outputs())) {}

  [[nodiscard]] const std::vector<Chunk>& chunks() const { return states_->chunks(); }
  [[nodiscard]] Index rows_at_once() const { return buffer_.rows; }
  void next_chunk() { chunk_ = residual_.next(); }

  DeviceView of(Range rows) {
    states_->forward().run(head_, weights_, {}, chunk_.row_block(rows), buffer_.top(rows.size()));
    return buffer_.top(rows.size());
  }

 private:
  Stage head_;
  std::unique_ptr<HiddenStates> states_;
  StageWeights weights_;
  ChunkPass residual_;
  DeviceMatrix buffer_;
  DeviceView chunk_;
};

void add_chunk(Backend& backend, const Chunk& chunk, std::deque<Logits>& models, Scores& sums) {
  const Index count = std::ssize(chunk.tokens);
  Tokens following(count);
  std::ranges::rotate_copy(chunk.tokens, chunk.tokens.begin() + 1, following.begin());
  const DeviceMatrix targets = backend.copy_of(view_of(following));
  const DeviceMatrix scores = backend.allocate(DType::f32, count, kScoreColumns);

  for (Logits& model : models) model.next_chunk();
  for (const Range rows : pieces_of({0, count}, models.front().rows_at_once())) {
    const DeviceView logits = models.front().of(rows);
    backend.score(logits, models.size() > 1 ? models.back().of(rows) : logits, targets.col_block(rows),
                  scores.row_block(rows));
  }

  const HostMatrix results = host_matrix(DType::f32, count, kScoreColumns);
  backend.download(scores, results);
  Index row = 0;
  for (const Run run : chunk.runs) {
    for (Index token = 0; token < run.tokens(); ++token, ++row) {
      sums.divergence += *results.at<float>(row, kDivergence);
      if (token % run.length == run.length - 1) continue;  // nothing follows it
      sums.loss += *results.at<float>(row, kLoss);
      sums.reference_loss += *results.at<float>(row, kReferenceLoss);
    }
  }
}

}  // namespace

std::unique_ptr<HiddenStates> run_layers(Worker worker, const ModelToScore& scored, const Samples& samples,
                                         const Placement& placement, WeightFeed& feed,
                                         const std::function<void()>& after_layer) {
  auto states =
      std::make_unique<HiddenStates>(worker, scored.model, scored.form.type, DType::f32, samples, placement, feed);
  for (Index layer = 0; layer < scored.model.layers; ++layer) {
    for (const Stage& stage : scored.model.stages())
      states->run(stage, IncomingStage(worker, feed, stage, scored.form).unpack(DType::f32));
    after_layer();
  }
  states->drop_branches();
  return states;
}

Scores evaluate(Worker worker, std::span<const ModelToScore> models, std::span<WeightFeed* const> feeds,
                const Samples& samples, const Placement& placement, const std::function<void()>& after_layer) {
  std::vector<std::unique_ptr<HiddenStates>> states;
  for (std::size_t i = 0; i < models.size(); ++i)
    states.push_back(run_layers(worker, models[i], samples, placement, *feeds[i], after_layer));
  std::deque<Logits> logits;
  for (std::size_t i = 0; i < models.size(); ++i)
    logits.emplace_back(worker, models[i], std::move(states[i]), *feeds[i]);

  Scores sums;
  for (const Chunk& chunk : logits.front().chunks()) add_chunk(worker.backend, chunk, logits, sums);
  return sums;
}

}  // namespace gptq
