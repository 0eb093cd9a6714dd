#include "worker/decoder.h"

#include "model/routing.h"

namespace gptq {

Decoder::Decoder(Worker worker, const Architecture& model, const ModelForm& form, WeightFeed& feed, Index longest,
                 Texts texts)
    : backend_(worker.backend),
      model_(model),
      feed_(feed),
      longest_(longest),
      kind_(texts),
      forward_(backend_, model, texts == Texts::one ? DType::f32 : model.compute_type(backend_.traits(), form.type),
               longest, texts == Texts::one ? Precision::tf32 : Precision::rough),
      embedder_(worker, feed, model, form.type, first_tokens(texts == Texts::one ? 0 : model.vocabulary), longest,
                std::nullopt) {
  const auto receive = [&](const Stage& stage, WeightForm stored) -> Part {
    const DeviceStage tensors = IncomingStage(worker, feed, stage, stored).take();
    if (stage.expert < model.mlp.mixture.chosen) bytes_per_token_ += matrix_bytes(stage, stored);
    return {stage, texts == Texts::one ? keep_as_stored(backend_, tensors)
                                       : unpack(backend_, tensors, forward_.compute_type())};
  };
  for (Index layer = 0; layer < model.layers; ++layer) {
    std::vector<Part>& parts = layers_.emplace_back();
    for (const Stage& stage : model.stages(layer)) parts.push_back(receive(stage, form.at(layer, parts.size())));
  }
  head_ = receive(model.head(), {form.type});
}

void Decoder::start(Index texts) {
  texts_ = texts;
  caches_.clear();
  for (Index layer = 0; layer < model_.layers; ++layer) caches_.push_back(forward_.make_cache(texts, longest_));
}

DeviceMatrix Decoder::step(const Tokens& tokens) {
  const Run run{texts_, std::ssize(tokens) / texts_};
  std::array<DeviceMatrix, kBuffers> buffers{backend_.allocate(DType::f32, run.tokens(), model_.hidden)};
  if (kind_ == Texts::one) embedder_.fetch_rows(feed_, tokens);
  embedder_.embed(tokens, {&run, 1}, caches_.front().length, buffers[kResidual]);
  for (const std::vector<Part>& parts : layers_) {
    auto part = parts.begin();
    for (; part != parts.end() && !part->stage.is_router(); ++part) {
      const Stage& stage = part->stage;
      if (stage.target != kResidual)
        buffers[stage.target] = backend_.allocate_operand(forward_.compute_type(), run.tokens(), stage.result_width);
      forward_.run(stage, part->weights, {&run, 1}, buffers[stage.source], buffers[stage.target],
                   &caches_[stage.layer]);
    }
    if (part != parts.end()) run_mixture({part, parts.end()}, buffers[kResidual]);
  }
  DeviceMatrix logits = backend_.allocate_operand(DType::f32, texts_, model_.vocabulary);
  forward_.run(head_.stage, head_.weights, {}, buffers[kResidual].row_block({run.tokens() - texts_, run.tokens()}),
               logits);
  return logits;
}

void Decoder::run_mixture(std::span<const Part> parts, DeviceView residual) const {
  const Part& router = parts.front();
  const Index rows = residual.rows;
  DeviceMatrix normed;
  const DeviceView x = forward_.input(router.stage, router.weights, residual, normed);
  Routing routing(model_.mlp.mixture);
  routing.add(forward_.router_logits(router.stage, router.weights, x));

  // With room for all tokens, so that the memory needed does not depend on the routing.
  const DeviceMatrix ids = backend_.allocate(DType::i32, 1, rows);
  const DeviceMatrix shares = backend_.allocate(DType::f32, 1, rows);
  const DeviceMatrix inputs = backend_.allocate_operand(x.type, rows, x.cols);
  const DeviceMatrix activated = backend_.allocate_operand(x.type, rows, parts[1].stage.result_width);
  const DeviceMatrix product = backend_.allocate_operand(DType::f32, rows, residual.cols);
  for (parts = parts.subspan(1); !parts.empty(); parts = parts.subspan(kStagesOfExpert)) {
    const Routing::Route& route = routing.of(parts[0].stage.expert);
    const Index count = route.chosen;
    if (count == 0) continue;
    backend_.upload(view_of(route.tokens), ids.reshaped(1, count));
    backend_.upload(view_of(route.shares), shares.reshaped(1, count));
    backend_.gather_rows(x, ids.reshaped(1, count), inputs.top(count));
    forward_.run(parts[0].stage, parts[0].weights, {}, inputs.top(count), activated.top(count));
    forward_.run(parts[1].stage, parts[1].weights, {}, activated.top(count), product.top(count));
    backend_.add_rows(product.top(count), ids.reshaped(1, count), shares.reshaped(1, count), residual);
  }
}

}  // namespace gptq
