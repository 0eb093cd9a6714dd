#include "worker/weight_feed.h"

namespace gptq {

DeviceMatrix receive_embedding(Worker worker, WeightFeed& feed, const Architecture& model, DType type,
                               std::span<const Token> tokens) {
  DeviceMatrix table = worker.backend.allocate(type, std::ssize(tokens), model.hidden);
  if (worker.ranks.is_root()) {
    const Index at_once = std::min(table.rows, ceil_div(4 * kMiB, table.row_bytes()));
    const HostMatrix buffer = worker.backend.allocate_host(type, at_once, model.hidden);
    for (const Range rows : pieces_of({0, table.rows}, at_once)) {
      feed.read_embedding(tokens.subspan(rows.begin, rows.size()), buffer.top(rows.size()));
      worker.backend.upload(buffer.top(rows.size()), table.row_block(rows));
    }
  }
  worker.ranks.broadcast(table);
  return table;
}

IncomingStage::IncomingStage(Worker worker, WeightFeed& feed, const Stage& stage, WeightForm form)
    : worker_(worker),
      feed_(feed),
      stage_(stage),
      form_(form),
      vectors_(worker.backend.allocate(DType::f32, 1, DeviceStage::vector_count(stage))),
      matrix_(worker.backend.allocate(DType::u8, 1, DeviceStage::matrix_bytes(stage, form))) {
  if (worker.ranks.is_root()) {
    const HostStage source = feed.next();
    worker.backend.upload(source.vectors, vectors_);
    upload_ = worker.backend.upload(source.matrix, matrix_);
  }
  worker.ranks.broadcast(vectors_);
}

DeviceMatrix IncomingStage::take_matrix() {
  upload_.reset();
  feed_.release();
  worker_.ranks.broadcast(matrix_);
  return std::exchange(matrix_, {});
}

StageWeights IncomingStage::unpack(DType compute) {
  const DeviceMatrix stored = take_matrix();
  const DeviceStage tensors{.matrix = stored};
  StageWeights weights{vectors_, worker_.backend.allocate_operand(compute, stage_.inputs, stage_.outputs())};
  if (form_.grid) {
    worker_.backend.dequantize(tensors.packed(stage_, *form_.grid), *form_.grid, weights.matrix);
  } else {
    worker_.backend.transpose(tensors.dense(stage_, form_.type), {}, weights.matrix);
  }
  return weights;
}

}  // namespace gptq
