#include "worker/inference/decoder.h"

#include <ranges>

#include "worker/activations/expert_pass.h"

namespace gptq {

Decoder::Decoder(Worker worker, const Architecture& model, const QuantizationLayout& layout, WeightFeed& feed,
                 Index longest, Texts texts)
    : backend_(worker.backend),
      model_(model),
      feed_(feed),
      longest_(longest),
      kind_(texts),
      forward_(backend_, model, texts == Texts::one ? DType::f32 : model.compute_type(backend_.traits(), layout.type),
               longest, texts == Texts::one ? Precision::tf32 : Precision::int16),
      embedder_(worker, feed, model, layout.type, first_tokens(texts == Texts::one ? 0 : model.vocabulary), longest,
                std::nullopt) {
  const auto receive = [&](const Stage& stage, WeightLayout stored) -> Part {
    const DeviceStage tensors = IncomingStage(worker, feed, stage, stored).take();
    if (!stage.is_routed() || stage.expert < model.router_of(stage).chosen)
      bytes_per_token_ += matrix_bytes(stage, stored);
    return {stage, texts == Texts::one ? keep_as_stored(backend_, tensors)
                                       : unpack(backend_, tensors, forward_.compute_type())};
  };
  for (Index layer = 0; layer < model.layers; ++layer) {
    std::vector<Part>& parts = layers_.emplace_back();
    for (const Stage& stage : model.stages(layer)) parts.push_back(receive(stage, layout.of(stage)));
  }
  head_ = receive(model.head(), {layout.type});
}

void Decoder::start(Index texts) {
  texts_ = texts;
  length_ = 0;
  for (Part& part : layers_ | std::views::join) part.cache = {};  // all first, so that old and new never add up
  for (Part& part : layers_ | std::views::join) part.cache = forward_.make_cache(part.stage, texts, longest_);
}

DeviceMatrix Decoder::step(const Tokens& tokens) {
  const Run run{texts_, std::ssize(tokens) / texts_};
  std::array<DeviceMatrix, kBuffers> buffers{backend_.allocate(DType::f32, run.tokens(), model_.residual_width())};
  if (kind_ == Texts::one) embedder_.fetch_rows(feed_, tokens);
  embedder_.embed(tokens, {&run, 1}, std::exchange(length_, length_ + run.length), buffers[kResidual]);
  for (std::vector<Part>& layer : layers_) {
    for (Part& part : layer) {
      const Stage& stage = part.stage;
      if (stage.is_router()) run_mixture(layer, part, buffers[kResidual]);
      if (stage.is_router() || stage.is_expert()) continue;
      if (stage.target != kResidual && stage.target != stage.source)
        buffers[stage.target] = backend_.allocate_operand(forward_.compute_type(), run.tokens(), stage.result_width);
      forward_.run(stage, part.weights, {&run, 1}, buffers[stage.source], buffers[stage.target], &part.cache);
    }
  }
  DeviceMatrix logits = backend_.allocate_operand(DType::f32, texts_, model_.vocabulary);
  forward_.run(head_.stage, head_.weights, {}, buffers[kResidual].row_block({run.tokens() - texts_, run.tokens()}),
               logits);
  return logits;
}

void Decoder::run_mixture(std::span<const Part> layer, const Part& router, DeviceView residual) const {
  const std::array all_tokens{Range{0, residual.rows}};
  const Experts& experts = model_.experts_of(router.stage);
  const DeviceMatrix x = backend_.allocate_operand(forward_.compute_type(), residual.rows, router.stage.result_width);
  Routing routing(experts.router);
  forward_.route(router.stage, router.weights, residual, x, routing);

  // The buffers have room for all tokens, so that the memory needed does not depend on the routing.
  const DeviceMatrix inputs = backend_.allocate_operand(x.type, x.rows, x.cols);
  const DeviceMatrix product = backend_.allocate_operand(DType::f32, x.rows, model_.hidden);
  DeviceMatrix activated;
  for (const Part& part : layer) {
    if (!part.stage.is_expert() || part.stage.branch != router.stage.branch) continue;
    const Routing::Route& route = routing.of(part.stage.expert);
    const Index count = route.chosen;
    if (part.stage.after == Then::route && activated.cols != part.stage.result_width)
      activated = backend_.allocate_operand(x.type, x.rows, part.stage.result_width);
    if (count > 0 && part.stage.after == Then::route) {
      ExpertPass(backend_, route, all_tokens, [&] { return DeviceView(x); }).gather(inputs.top(count));
      forward_.run(part.stage, part.weights, {}, inputs.top(count), activated.top(count));
    } else if (count > 0) {
      const DeviceView result = product.block({0, count}, {0, part.stage.outputs()});
      forward_.run(part.stage, part.weights, {}, activated.top(count), result);
      ExpertPass(backend_, route, all_tokens, [&] {
        return residual.col_block(experts.sum_columns_of(part.stage));
      }).add(result);
    }
    if (Forward::must_join_experts(part.stage)) forward_.join_experts(part.stage, part.weights, residual);
  }
}

}  // namespace gptq
