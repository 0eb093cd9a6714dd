#include "worker/hidden_states.h"

namespace gptq {
namespace {

Index longest_of(const Samples& samples) {
  return std::ssize(*std::ranges::max_element(samples, {}, &Tokens::size));
}

std::vector<Range> rows_of(const std::vector<Chunk>& chunks) {
  std::vector<Range> rows;
  for (const Chunk& chunk : chunks) {
    const Index first = rows.empty() ? 0 : rows.back().end;
    rows.push_back({first, first + std::ssize(chunk.tokens)});
  }
  return rows;
}

}  // namespace

std::vector<Chunk> make_chunks(const Samples& samples, const RowSharing& ranks, Index chunk_tokens) {
  // Dealt out by falling length, which evens the work and puts equal lengths side by side.
  std::vector<const Tokens*> order;
  for (const Tokens& sample : samples) order.push_back(&sample);
  std::ranges::stable_sort(order, std::greater(), &Tokens::size);

  std::vector<Chunk> chunks;
  for (std::size_t i = ranks.rank(); i < order.size(); i += ranks.size()) {
    const Index length = std::ssize(*order[i]);
    if (chunks.empty() || std::ssize(chunks.back().tokens) + length > chunk_tokens) chunks.emplace_back();
    Chunk& chunk = chunks.back();
    if (chunk.runs.empty() || chunk.runs.back().length != length) chunk.runs.push_back({0, length});
    ++chunk.runs.back().sequences;
    chunk.tokens.insert(chunk.tokens.end(), order[i]->begin(), order[i]->end());
  }
  return chunks;
}

std::array<Index, kBuffers> buffer_widths(const Architecture& model) {
  std::array<Index, kBuffers> widths{};
  for (const Stage& stage : model.stages()) widths[stage.target] = std::max(widths[stage.target], stage.result_width);
  return widths;
}

HiddenStates::HiddenStates(Worker worker, const Architecture& model, DType stored, DType compute,
                           const Samples& samples, const Placement& placement, WeightFeed& feed)
    : worker_(worker),
      chunks_(make_chunks(samples, worker.ranks, worker.backend.traits().chunk_tokens)),
      forward_(worker.backend, model, compute, longest_of(samples)) {
  const auto widths = buffer_widths(model);
  for (const Buffer buffer : {kResidual, kFirstBranch, kSecondBranch}) {
    if (widths[buffer] == 0) continue;
    buffers_[buffer].emplace(worker.backend, buffer == kResidual ? DType::f32 : compute, rows_of(chunks_),
                             widths[buffer], placement);
  }
  embed(model, stored, samples, feed);
}

// Only the rows in use are read and sent: a whole embedding can be larger than a layer.
void HiddenStates::embed(const Architecture& model, DType stored, const Samples& samples, WeightFeed& feed) {
  std::vector<bool> occurs(model.vocabulary);
  for (const Tokens& sample : samples) {
    for (const Token token : sample) occurs[token] = true;
  }
  Tokens used;
  Tokens row_of(model.vocabulary);
  for (Token token = 0; token < model.vocabulary; ++token) {
    row_of[token] = static_cast<Token>(used.size());
    if (occurs[token]) used.push_back(token);
  }
  const DeviceMatrix table = receive_embedding(worker_, feed, model, stored, used);

  ChunkPass residual = pass(kResidual, model.hidden, Access::write);
  for (const Chunk& chunk : chunks_) {
    Tokens rows;
    for (const Token token : chunk.tokens) rows.push_back(row_of[token]);
    worker_.backend.gather_rows(table, worker_.backend.copy_of(view_of(rows)), residual.next());
  }
  residual.finish();
}

DeviceMatrix HiddenStates::hessian(const Stage& stage, const DeviceMatrix& vectors) {
  DeviceMatrix sum = worker_.backend.allocate_operand(DType::f32, stage.inputs, stage.inputs);
  worker_.backend.zero(sum);
  ChunkPass source = pass(stage.source, stage.inputs, Access::read);
  for (std::size_t chunk = 0; chunk < chunks_.size(); ++chunk) {
    DeviceMatrix normed;
    worker_.backend.accumulate_gram(forward_.input(stage, {vectors}, source.next(), normed), sum);
  }
  return sum;
}

void HiddenStates::run(const Stage& stage, const StageWeights& weights) {
  ChunkPass source = pass(stage.source, stage.inputs, Access::read);
  ChunkPass target = pass(stage.target, stage.result_width, stage.target == kResidual ? Access::update : Access::write);
  for (const Chunk& chunk : chunks_) {
    const DeviceView x = source.next();
    forward_.run(stage, weights, chunk.runs, x, target.next());
  }
  target.finish();
}

void HiddenStates::drop_branches() {
  buffers_[kFirstBranch].reset();
  buffers_[kSecondBranch].reset();
}

}  // namespace gptq
