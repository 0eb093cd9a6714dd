#include "worker/activations/embedder.h"

namespace gptq {

Embedder::Embedder(Worker worker, WeightFeed& feed, const Architecture& model, DType stored, const Tokens& tokens,
                   Index longest, const std::optional<Rotation>& rotation)
    : backend_(worker.backend), model_(model), row_of_(model.vocabulary) {
  for (Token row = 0; row < std::ssize(tokens); ++row) row_of_[tokens[row]] = row;
  const std::vector<Stage> embeddings = model.embeddings();
  table_ = receive_rows(worker, feed, embeddings.front(), stored, tokens);
  if (embeddings.size() > 1)
    positions_ =
        receive_rows(worker, feed, embeddings.back(), stored, first_tokens(model.input.first_position + longest));
  if (rotation) {
    rotation->apply(table_);
    rotation->apply(positions_);
  }
  std::vector<float> vectors(model.entry().vector_count());
  feed.read_vectors(model.entry(), view_of(vectors));
  vectors_ = backend_.copy_of(view_of(vectors));
  worker.ranks.broadcast(vectors_);
}

void Embedder::fetch_rows(WeightFeed& feed, Tokens tokens) {
  std::ranges::sort(tokens);
  for (Token row = 0; row < std::ssize(tokens); ++row) row_of_[tokens[row]] = row;
  const HostMatrix rows = host_matrix(table_.type, std::ssize(tokens), table_.cols);
  feed.read_rows(model_.embeddings().front(), tokens, rows);
  table_ = {};
  table_ = backend_.copy_of(rows);
}

void Embedder::embed(const Tokens& tokens, std::span<const Run> runs, Index first_position, DeviceView target) const {
  const Architecture::Input& input = model_.input;
  const Stage entry = model_.entry();
  Tokens rows;
  for (const Token token : tokens) rows.push_back(row_of_[token]);
  const DeviceMatrix narrow = backend_.allocate_operand(DType::f32, target.rows, input.width);
  const DeviceView embedded = narrow.empty() ? target : narrow.top(target.rows);
  backend_.gather_rows(table_, backend_.copy_of(view_of(rows)), embedded);
  if (input.scale != 1) backend_.blend({.a = embedded, .b = embedded, .factor = input.scale - 1, .target = embedded});
  if (!narrow.empty()) {
    backend_.multiply({.a = narrow,
                       .b = part_of(vectors_, entry, kProjection).reshaped(model_.hidden, input.width),
                       .c = target,
                       .transpose_b = true});
  }
  Index row = 0;
  for (const Run run : positions_.empty() ? std::span<const Run>() : runs) {
    const Index first = input.first_position + first_position;
    for (Index sequence = 0; sequence < run.sequences; ++sequence, row += run.length) {
      const DeviceView x = target.row_block({row, row + run.length});
      backend_.blend({.a = x, .b = positions_.row_block({first, first + run.length}), .target = x});
    }
  }
  if (!entry.norm.empty())
    backend_.normalize(normalization(model_.norm, entry, vectors_, kNormWeight, kNormBias), target, target);
}

}  // namespace gptq
