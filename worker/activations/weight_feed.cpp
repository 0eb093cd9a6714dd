#include "worker/activations/weight_feed.h"

namespace gptq {

DeviceMatrix receive_rows(Worker worker, WeightFeed& feed, const Stage& embedding, DType type,
                          std::span<const Token> tokens) {
  DeviceMatrix table = worker.backend.allocate(type, std::ssize(tokens), embedding.inputs);
  if (worker.ranks.is_root()) {
    const Index at_once = std::min(table.rows, ceil_div(4 * kMiB, table.row_bytes()));
    const HostMatrix buffer = worker.backend.allocate_host(type, at_once, embedding.inputs);
    for (const Range rows : pieces_of({0, table.rows}, at_once)) {
      feed.read_rows(embedding, tokens.subspan(rows.begin, rows.size()), buffer.top(rows.size()));
      worker.backend.upload(buffer.top(rows.size()), table.row_block(rows));
    }
  }
  worker.ranks.broadcast(table);
  return table;
}

IncomingStage::IncomingStage(Worker worker, WeightFeed& feed, const Stage& stage, WeightLayout layout,
                             const std::optional<Rotation>& rotation)
    : worker_(worker), feed_(&feed), tensors_(DeviceStage::allocate(worker.backend, stage, layout)) {
  if (const HostStage* source = feed.next()) {
    worker.backend.upload(source->vectors, tensors_.vectors);
    upload_ = worker.backend.upload(source->matrix(), tensors_.matrix());
  }
  worker.ranks.broadcast(tensors_.vectors);
  if (rotation) rotation->apply(whole());
}

const DeviceStage& IncomingStage::whole() {
  if (feed_ == nullptr) return tensors_;
  upload_.reset();
  std::exchange(feed_, nullptr)->release();
  worker_.ranks.broadcast(tensors_.matrix());
  return tensors_;
}

DeviceStage IncomingStage::take() {
  whole();
  return std::exchange(tensors_, {});
}

StageWeights receive_weights(Worker worker, WeightFeed& feed, const Stage& stage, WeightLayout layout, DType compute) {
  return unpack(worker.backend, IncomingStage(worker, feed, stage, layout).take(), compute);
}

}  // namespace gptq
