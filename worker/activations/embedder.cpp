#include "worker/activations/embedder.h"

#include <cmath>
#include <numbers>

namespace gptq {

Embedder::Embedder(Worker worker, WeightFeed& feed, const Architecture& model, DType stored, const Tokens& tokens,
                   Index longest, const std::optional<Rotation>& rotation)
    : backend_(worker.backend), model_(model), row_of_(model.vocabulary) {
  for (Token row = 0; row < std::ssize(tokens); ++row) row_of_[tokens[row]] = row;
  const std::vector<Stage> embeddings = model.embeddings();
  table_ = receive_rows(worker, feed, embeddings.front(), stored, tokens);
  if (model.layer_inputs.width > 0) layer_table_ = receive_rows(worker, feed, embeddings.back(), stored, tokens);
  if (!model.input.positions.empty())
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
  const auto fetch = [&](const Stage& embedding, DeviceMatrix& table) {
    const HostMatrix rows = host_matrix(table.type, std::ssize(tokens), table.cols);
    feed.read_rows(embedding, tokens, rows);
    table = {};
    table = backend_.copy_of(rows);
  };
  fetch(model_.embeddings().front(), table_);
  if (model_.layer_inputs.width > 0) fetch(model_.embeddings().back(), layer_table_);
}

// (norm(projection / √hidden) + √width · the table's row) / √2
void Embedder::make_layer_inputs(DeviceView rows, DeviceView embedded, DeviceView target) const {
  const Stage entry = model_.entry();
  const Index width = model_.layer_inputs.width;
  const DeviceMatrix projected = backend_.allocate(DType::f32, target.rows, target.cols);
  backend_.multiply({.a = embedded,
                     .b = part_of(vectors_, entry, kLayerInputProjection).reshaped(target.cols, embedded.cols),
                     .c = projected,
                     .transpose_b = true});
  const DeviceView by_layer = projected.reshaped(projected.size() / width, width);
  const float epsilon = model_.norm.epsilon * static_cast<float>(model_.hidden);
  backend_.normalize({NormKind::rms, epsilon, part_of(vectors_, entry, kLayerInputNorm)}, by_layer, by_layer);
  backend_.gather_rows(layer_table_, rows, target);
  backend_.blend({.a = projected, .b = target, .factor = std::sqrt(static_cast<float>(width)), .target = target});
  scale_by(backend_, target, 1 / std::numbers::sqrt2_v<float>);
}

void Embedder::embed(const Tokens& tokens, std::span<const Run> runs, Index first_position,
                     DeviceView whole_rows) const {
  const DeviceView target = whole_rows.col_block({0, model_.hidden});
  const Architecture::Input& input = model_.input;
  const Stage entry = model_.entry();
  Tokens rows;
  for (const Token token : tokens) rows.push_back(row_of_[token]);
  const DeviceMatrix narrow = backend_.allocate_operand(DType::f32, target.rows, input.width);
  const DeviceView embedded = narrow.empty() ? target : narrow.top(target.rows);
  const DeviceMatrix ids = backend_.copy_of(view_of(rows));
  backend_.gather_rows(table_, ids, embedded);
  scale_by(backend_, embedded, input.scale);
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
  for (const Range stream : pieces_of({model_.hidden, model_.streams * model_.hidden}, model_.hidden))
    backend_.copy(target, whole_rows.col_block(stream));
  if (model_.carried_width > 0) backend_.zero(whole_rows.col_block({model_.streams * model_.hidden, whole_rows.cols}));
  if (model_.layer_inputs.width > 0) make_layer_inputs(ids, target, whole_rows.col_block(model_.layer_inputs.columns));
}

}  // namespace gptq
