#include "model/forward/hyper_connection.h"

#include "model/description/tokens.h"

namespace gptq {
namespace {

std::vector<Range> stream_columns(const Architecture& model) {
  return pieces_of({0, model.streams * model.hidden}, model.hidden);
}

DeviceMatrix normed_streams(Backend& backend, const Architecture& model, DeviceView weight, DeviceView residual) {
  DeviceMatrix normed = backend.allocate_operand(DType::f32, residual.rows, weight.cols);
  for (const Range stream : stream_columns(model)) {
    backend.normalize({NormKind::rms, model.norm.epsilon, weight.col_block(stream)}, residual.col_block(stream),
                      normed.col_block(stream));
  }
  return normed;
}

}  // namespace

void read_streams(Backend& backend, const Architecture& model, const Stage& stage, DeviceView vectors,
                  DeviceView residual, DeviceView x) {
  const float share = 1 / static_cast<float>(model.streams);
  const DeviceMatrix normed = normed_streams(backend, model, part_of(vectors, stage, kStreamNorm), residual);
  const DeviceMatrix low = backend.allocate_operand(DType::f32, x.rows, model.stream_gate_rank);
  const DeviceMatrix gated = backend.allocate_operand(DType::f32, x.rows, normed.cols);
  backend.multiply({.a = normed,
                    .b = part_of(vectors, stage, kStreamDown).reshaped(low.cols, normed.cols),
                    .c = low,
                    .transpose_b = true});
  scale_by(backend, low, share);
  backend.activate(Activation::silu, low, {}, low);
  backend.multiply({.a = low,
                    .b = part_of(vectors, stage, kStreamUp).reshaped(normed.cols, low.cols),
                    .c = gated,
                    .transpose_b = true});
  backend.activate(Activation::sigmoid, gated, normed, gated);
  const DeviceView sum = gated.col_block({0, model.hidden});
  for (const Range stream : stream_columns(model)) {
    if (stream.begin > 0) backend.blend({.a = sum, .b = gated.col_block(stream), .target = sum});
  }
  backend.blend({.a = sum, .b = sum, .factor = share - 1, .target = x});
}

void add_to_streams(Backend& backend, const Architecture& model, const Stage& stage, DeviceView vectors,
                    DeviceView result, DeviceView residual) {
  const DeviceMatrix normed = normed_streams(backend, model, part_of(vectors, stage, kStreamNorm), residual);
  const DeviceMatrix shares = backend.allocate(DType::f32, model.streams, residual.rows);
  backend.multiply({.a = part_of(vectors, stage, kStreamShares).reshaped(model.streams, normed.cols),
                    .b = normed,
                    .c = shares,
                    .transpose_b = true});
  scale_by(backend, shares, 1 / static_cast<float>(model.streams));
  backend.activate(Activation::sigmoid, shares, {}, shares);
  scale_by(backend, shares, 2);
  const Tokens every_row = first_tokens(residual.rows);
  const DeviceMatrix rows = backend.copy_of(view_of(every_row));
  for (const Range stream : stream_columns(model)) {
    const Index number = stream.begin / model.hidden;
    backend.add_rows(result, rows, shares.row_block({number, number + 1}), residual.col_block(stream));
  }
}

}  // namespace gptq
