#include "worker/inference/logits.h"

#include <numeric>

namespace gptq {
namespace {

constexpr Index kLogitsAtOnce = 4 * kMiB;

/// The rows that count, for each of the chunk's samples.
std::vector<Range> scored_rows(const Chunk& chunk, std::span<const Index> skipped) {
  std::vector<Range> by_sample;
  for (const Run run : chunk.runs) {
    for (Index sequence = 0; sequence < run.sequences; ++sequence) {
      const Index start = by_sample.empty() ? 0 : by_sample.back().end;
      by_sample.push_back(
          {start + (skipped.empty() ? 0 : skipped[chunk.samples[by_sample.size()]]), start + run.length});
    }
  }
  return by_sample;
}

void score_chunk(Backend& backend, const Chunk& chunk, Logits& model, Logits* reference,
                 std::span<const Range> by_sample, Scores& sums) {
  // A product over a few rows too many is quicker than one more pass over the head.
  constexpr Index kLongestGap = 16;
  const Index count = std::ssize(chunk.tokens);
  std::vector<Range> joined;
  for (const Range rows : by_sample) {
    if (joined.empty() || joined.back().end + kLongestGap < rows.begin) joined.push_back(rows);
    joined.back().end = rows.end;
  }
  Tokens following(count);
  std::ranges::rotate_copy(chunk.tokens, chunk.tokens.begin() + 1, following.begin());
  const DeviceMatrix targets = backend.copy_of(view_of(following));
  const DeviceMatrix scores = backend.allocate(DType::f32, count, kScoreColumns);
  for (const Range stretch : joined) {
    for (const Range rows : pieces_of(stretch, model.rows_at_once())) {
      const DeviceView logits = model.of(rows);
      backend.score(logits, reference != nullptr ? reference->of(rows) : DeviceView{}, targets.col_block(rows),
                    scores.row_block(rows));
    }
  }
  const std::vector<float> results = backend.values_of(scores);
  for (const Range rows : by_sample) {
    for (Index row = rows.begin; row < rows.end; ++row)
      sums.add_position(&results[row * kScoreColumns], row + 1 < rows.end);
    sums.end_window();
  }
}

void compare_states(Backend& backend, Logits& model, Logits& reference, std::span<const Range> by_sample,
                    Scores& sums) {
  const auto squares_of = [&](DeviceView states) {
    const DeviceMatrix columns = backend.allocate(DType::f32, 1, states.cols);
    backend.zero(columns);
    backend.add_column_squares(states, columns);
    const std::vector<float> values = backend.values_of(columns);
    return std::reduce(values.begin(), values.end(), 0.0);
  };
  for (const Range sample : by_sample) {
    for (const Range rows : pieces_of(sample, model.rows_at_once())) {
      const DeviceView wanted = reference.of(rows);
      const DeviceView found = model.of(rows);
      backend.blend({.a = found, .b = wanted, .factor = -1, .target = found});
      sums.add_states(rows.size(), squares_of(wanted), squares_of(found));
    }
    sums.end_window();
  }
}

}  // namespace

Logits::Logits(Backend& backend, const Architecture& model, HiddenStates& states, StageWeights head, Index rows)
    : head_(model.head()),
      are_of_tokens_(model.gives_logits()),
      states_(states),
      weights_(std::move(head)),
      residual_(states.pass(kResidual, model.residual_width(), Access::read)),
      buffer_(backend.allocate_operand(
          DType::f32, std::max(std::min<Index>(kLogitsAtOnce / head_.result_width, 1024), rows), head_.result_width)) {}

void Logits::next_chunk() {
  if (visited_++ < chunks().size()) chunk_ = residual_.next();
}

DeviceView Logits::of(Range rows) {
  if (chunks().size() == 1 && chunk_.rows <= buffer_.rows) {
    if (!std::exchange(holds_all_, true)) states_.forward().run(head_, weights_, {}, chunk_, buffer_.top(chunk_.rows));
    return buffer_.row_block(rows);
  }
  states_.forward().run(head_, weights_, {}, chunk_.row_block(rows), buffer_.top(rows.size()));
  return buffer_.top(rows.size());
}

void score_chunks(Backend& backend, Logits& model, Logits* reference, std::span<const Index> skipped,
                  const std::function<Scores&(const Chunk&)>& scores_for) {
  for (const Chunk& chunk : model.chunks()) {
    model.next_chunk();
    if (reference != nullptr) reference->next_chunk();
    if (!model.are_of_tokens() && reference != nullptr) {
      compare_states(backend, model, *reference, scored_rows(chunk, skipped), scores_for(chunk));
    } else {
      score_chunk(backend, chunk, model, reference, scored_rows(chunk, skipped), scores_for(chunk));
    }
  }
}

Scores score_all(Worker worker, Logits& model, Logits* reference, std::span<const Index> skipped) {
  Scores scores;
  score_chunks(worker.backend, model, reference, skipped, [&](const Chunk& /*chunk*/) -> Scores& { return scores; });
  return scores.summed(worker);
}

}  // namespace gptq
