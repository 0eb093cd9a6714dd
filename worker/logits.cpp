#include "worker/logits.h"

#include <cmath>

namespace gptq {
namespace {

constexpr Index kLogitsAtOnce = 4 * kMiB;

Scores score_chunk(Backend& backend, const Chunk& chunk, Logits& model, Logits* reference) {
  const Index count = std::ssize(chunk.tokens);
  Tokens following(count);
  std::ranges::rotate_copy(chunk.tokens, chunk.tokens.begin() + 1, following.begin());
  const DeviceMatrix targets = backend.copy_of(view_of(following));
  const DeviceMatrix scores = backend.allocate(DType::f32, count, kScoreColumns);

  model.next_chunk();
  if (reference != nullptr) reference->next_chunk();
  for (const Range rows : pieces_of({0, count}, model.rows_at_once())) {
    const DeviceView logits = model.of(rows);
    backend.score(logits, reference != nullptr ? reference->of(rows) : logits, targets.col_block(rows),
                  scores.row_block(rows));
  }

  const std::vector<float> results = backend.values_of(scores);
  const float* row = results.data();
  Scores sums;
  for (const Run run : chunk.runs) {
    for (Index token = 0; token < run.tokens(); ++token, row += kScoreColumns) {
      sums.divergence += row[kDivergence];
      if (token % run.length == run.length - 1) continue;  // nothing follows it
      sums.loss += row[kLoss];
      sums.reference_loss += row[kReferenceLoss];
    }
  }
  return sums;
}

Scores compare_states(Backend& backend, const Chunk& chunk, Logits& model, Logits& reference) {
  Scores sums;
  const auto squares_of = [&](DeviceView states) {
    const DeviceMatrix columns = backend.allocate(DType::f32, 1, states.cols);
    backend.zero(columns);
    backend.add_column_squares(states, columns);
    const std::vector<float> values = backend.values_of(columns);
    return std::reduce(values.begin(), values.end(), 0.0);
  };
  model.next_chunk();
  reference.next_chunk();
  for (const Range rows : pieces_of({0, std::ssize(chunk.tokens)}, model.rows_at_once())) {
    const DeviceView wanted = reference.of(rows);
    const DeviceView found = model.of(rows);
    backend.blend({.a = found, .b = wanted, .factor = -1, .target = found});
    sums.reference_loss += squares_of(wanted);
    sums.divergence += squares_of(found);
  }
  return sums;
}

}  // namespace

Logits::Logits(Backend& backend, const Architecture& model, HiddenStates& states, StageWeights head)
    : head_(model.head()),
      states_(states),
      weights_(std::move(head)),
      residual_(states.pass(kResidual, model.hidden, Access::read)),
      buffer_(backend.allocate_operand(DType::f32, std::clamp<Index>(kLogitsAtOnce / head_.result_width, 128, 1024),
                                       head_.result_width)) {}

void Logits::next_chunk() {
  if (visited_++ < chunks().size()) chunk_ = residual_.next();
}

DeviceView Logits::of(Range rows) {
  states_.forward().run(head_, weights_, {}, chunk_.row_block(rows), buffer_.top(rows.size()));
  return buffer_.top(rows.size());
}

std::vector<Scores> score_chunks(Backend& backend, Logits& model, Logits* reference) {
  std::vector<Scores> scores;
  for (const Chunk& chunk : model.chunks())
    scores.push_back(model.is_encoder() && reference != nullptr ? compare_states(backend, chunk, model, *reference)
                                                                : score_chunk(backend, chunk, model, reference));
  return scores;
}

Scores sum_over_ranks(Worker worker, const std::vector<Scores>& chunks) {
  std::vector<double> own(kScoreColumns);
  for (const Scores& chunk : chunks) {
    own[kLoss] += chunk.loss;
    own[kReferenceLoss] += chunk.reference_loss;
    own[kDivergence] += chunk.divergence;
  }
  const std::vector<double> all = worker.sum(own);
  return {all[kLoss], all[kReferenceLoss], all[kDivergence]};
}

OrderedJson summarize(const Architecture& model, const Scores& sums, const Samples& samples, bool compared) {
  if (model.is_encoder())
    return {{"relative_error", std::sqrt(sums.divergence / sums.reference_loss)},
            {"tokens", token_count(samples)},
            {"windows", samples.size()}};
  const Index predicted = token_count(samples) - std::ssize(samples);
  const auto perplexity = [&](double loss) {
    return std::exp(loss / static_cast<double>(std::max<Index>(predicted, 1)));
  };
  OrderedJson result{{"perplexity", perplexity(sums.loss)}};
  if (compared) {
    result["reference_perplexity"] = perplexity(sums.reference_loss);
    result["kl"] = sums.divergence / static_cast<double>(token_count(samples));
  }
  result["tokens"] = predicted;
  result["windows"] = samples.size();
  return result;
}

}  // namespace gptq
