#include "worker/activations/hidden_states.h"

#include "worker/activations/embedder.h"
#include "worker/activations/expert_pass.h"

namespace gptq {
namespace {

std::vector<Range> rows_of(const std::vector<Chunk>& chunks) {
  std::vector<Range> rows;
  for (const Chunk& chunk : chunks) {
    const Index first = rows.empty() ? 0 : rows.back().end;
    rows.push_back({first, first + std::ssize(chunk.tokens)});
  }
  return rows;
}

}  // namespace

std::vector<Index> store_widths(const Architecture& model, StreamShape shape) {
  std::vector<Index> widths(kBuffers);
  for (const Stage& stage : model.distinct_stages())
    widths[stage.target] = std::max(widths[stage.target], stage.result_width);
  widths.resize(kWithinExpert + shape.experts_together, Index{widths[kWithinExpert]});
  return widths;
}

HiddenStates::HiddenStates(Worker worker, const Architecture& model, DType compute, const Samples& samples,
                           const Placement& placement, StreamShape shape)
    : worker_(worker),
      model_(model),
      samples_(samples),
      chunks_(shape.chunks(samples, worker.ranks, worker.backend.traits())),
      forward_(worker.backend, model, compute, longest_of(samples), shape.precision),
      experts_together_(shape.experts_together),
      stores_(kWithinExpert + experts_together_) {
  const std::vector<Index> widths = store_widths(model, shape);
  for (std::size_t i = 0; i < widths.size(); ++i) {
    if (widths[i] > 0)
      stores_[i].emplace(worker.backend, i == kResidual ? DType::f32 : compute, rows_of(chunks_), widths[i], placement);
  }
}

ChunkStore& HiddenStates::store_of(const Stage& stage, Buffer buffer) {
  return stores_[buffer + (stage.is_expert() && buffer == kWithinExpert ? stage.expert % experts_together_ : 0)]
      .value();
}

void HiddenStates::embed(DType stored, WeightFeed& feed, const std::optional<Rotation>& rotation) {
  std::vector<bool> occurs(model_.vocabulary);
  for (const Tokens& sample : samples_) {
    for (const Token token : sample) occurs[token] = true;
  }
  Tokens used = first_tokens(model_.vocabulary);
  std::erase_if(used, [&](Token token) { return !occurs[token]; });
  const Embedder embedder(worker_, feed, model_, stored, used, longest_of(samples_), rotation);

  ChunkPass residual = pass(kResidual, model_.residual_width(), Access::write);
  for (const Chunk& chunk : chunks_) embedder.embed(chunk.tokens, chunk.runs, 0, residual.next());
  residual.finish();
}

DeviceMatrix HiddenStates::batch_room(DType type, Index width) const {
  Index tallest = 0;
  for (const Chunk& chunk : chunks_) tallest = std::max(tallest, std::ssize(chunk.tokens));
  return worker_.backend.allocate_operand(type, tallest, width);
}

void HiddenStates::visit_rows(const Stage& stage, const Visit& visit) {
  const bool gathers = stage.after == Then::route;
  const DeviceMatrix room = batch_room(forward_.compute_type(), gathers ? stage.source_width : 0);
  ChunkStore& store = store_of(stage, stage.source);
  ChunkPass stored(store, stage.source_width, Access::read);
  std::optional<ExpertPass> routed;
  if (gathers)
    routed.emplace(worker_.backend, routing_.of(stage.expert), store.chunks(), [&] { return stored.next(); });
  Index left = stage.is_expert() ? std::ssize(routing_.of(stage.expert).tokens) : token_count(samples_);
  for (auto chunk = chunks_.begin(); chunk != chunks_.end() && left > 0; left -= std::ssize(chunk++->tokens)) {
    const DeviceView source =
        (routed ? DeviceView(room) : stored.next()).top(std::min(left, std::ssize(chunk->tokens)));
    if (routed) routed->gather(source);
    if (!visit(*chunk, source)) return;
  }
}

void HiddenStates::visit_inputs(const Stage& stage, const DeviceMatrix& vectors, const Visit& visit) {
  visit_rows(stage, [&](const Chunk& chunk, DeviceView rows) {
    DeviceMatrix normed;
    return visit(chunk, forward_.input(stage, {vectors}, rows, normed));
  });
}

void HiddenStates::route(const Stage& stage, const StageWeights& weights) {
  routing_ = Routing(model_.router_of(stage));
  ChunkPass target = pass(stage.target, stage.result_width, Access::write);
  ChunkPass source = pass(stage.source, stage.source_width, Access::read);
  for (std::size_t i = 0; i < chunks_.size(); ++i)
    forward_.route(stage, weights, source.next(), target.next(), routing_);
  target.finish();
  routing_.top_up();
}

void HiddenStates::run_expert(const Stage& stage, const StageWeights& weights) {
  if (stage.then == Then::activate) {
    ChunkPass target(store_of(stage, stage.target), stage.result_width, Access::write);
    visit_rows(stage, [&](const Chunk& /*chunk*/, DeviceView x) {
      forward_.run(stage, weights, {}, x, target.next().top(x.rows));
      return true;
    });
    return target.finish();
  }
  ChunkStore& store = store_of(stage, kResidual);
  ChunkPass residual(store, stage.result_width, Access::update);
  ExpertPass routed(worker_.backend, routing_.of(stage.expert), store.chunks(),
                    [&] { return residual.next().col_block(model_.experts_of(stage).sum_columns_of(stage)); });
  const DeviceMatrix product = batch_room(DType::f32, stage.outputs());
  visit_rows(stage, [&](const Chunk& /*chunk*/, DeviceView x) {
    forward_.run(stage, weights, {}, x, product.top(x.rows));
    routed.add(product.top(x.rows));
    return true;
  });
  residual.finish();
}

void HiddenStates::run(const Stage& stage, const StageWeights& weights) {
  if (stage.is_router()) return route(stage, weights);
  if (!stage.is_expert()) return run(stage, [&](const Chunk& /*chunk*/) { return &weights; });
  run_expert(stage, weights);
  if (!Forward::must_join_experts(stage)) return;
  ChunkPass residual = pass(kResidual, stage.result_width, Access::update);
  for (std::size_t i = 0; i < chunks_.size(); ++i) forward_.join_experts(stage, weights, residual.next());
  residual.finish();
}

void HiddenStates::run(const Stage& stage, const std::function<const StageWeights*(const Chunk&)>& weights_for) {
  const bool in_place = stage.source == stage.target;
  ChunkPass source =
      pass(stage.source, stage.source_width, in_place || stage.updates_source ? Access::update : Access::read);
  std::optional<ChunkPass> target;
  if (!in_place)
    target.emplace(pass(stage.target, stage.result_width, stage.target == kResidual ? Access::update : Access::write));
  for (const Chunk& chunk : chunks_) {
    const DeviceView x = source.next();
    const DeviceView y = target ? target->next() : x;
    if (const StageWeights* weights = weights_for(chunk)) forward_.run(stage, *weights, chunk.runs, x, y);
  }
  if (in_place || stage.updates_source) source.finish();
  if (target) target->finish();
}

void HiddenStates::drop_branches() {
  for (std::size_t i = kFirstBranch; i < stores_.size(); ++i) stores_[i].reset();
}

}  // namespace gptq
