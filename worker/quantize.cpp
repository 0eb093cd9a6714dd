#include "worker/quantize.h"

#include <fmt/format.h>

#include "kernels/solver.h"

namespace gptq {
namespace {

/// Sums a Hessian over the ranks, sending only the strips that reach above its diagonal.
void sum_upper_triangle(Worker worker, DeviceView hessian) {
  if (worker.ranks.size() == 1) return;
  const DeviceMatrix buffer = worker.backend.allocate(DType::f32, panel_width(hessian.rows), hessian.cols);
  for (const Range rows : pieces_of({0, hessian.rows}, buffer.rows)) {
    const DeviceView strip = hessian.block(rows, {rows.begin, hessian.cols});
    const DeviceView packed = buffer.reshaped(strip.rows, strip.cols);
    worker.backend.copy(strip, packed);
    worker.ranks.sum(packed);
    worker.backend.copy(packed, strip);
  }
}

Range outputs_of_rank(Index outputs, int rank, const RowSharing& ranks) {
  return share_of(outputs, rank, ranks.size(), kOutputPadding);
}

/// Every rank has filled its own share of the columns, and gets all the others.
void gather_outputs(Worker worker, DeviceView matrix) {
  const int size = worker.ranks.size();
  if (size == 1) return;
  const Index widest = round_up(ceil_div(matrix.cols, size), kOutputPadding);
  const DeviceMatrix shares = worker.backend.allocate(matrix.type, size * matrix.rows, widest);
  const auto columns = [&](int rank) { return matrix.col_block(outputs_of_rank(matrix.cols, rank, worker.ranks)); };
  const auto share = [&](int rank) { return shares.block(share_of(shares.rows, rank, size), {0, columns(rank).cols}); };
  worker.backend.copy(columns(worker.ranks.rank()), share(worker.ranks.rank()));
  worker.ranks.all_gather(shares);
  for (int rank = 0; rank < size; ++rank) worker.backend.copy(share(rank), columns(rank));
}

class LayerLoop {
 public:
  LayerLoop(Worker worker, const QuantizeJob& job, const Placement& placement, WeightFeed& feed, LayerSink& sink,
            PhaseMeter& meter)
      : worker_(worker),
        job_(job),
        feed_(feed),
        sink_(sink),
        meter_(meter),
        stages_(job.model.stages()),
        compute_(worker.backend.traits().compute_type(job.stored)),
        states_(worker, job.model, job.stored, compute_, job.samples, placement, feed) {}

  void run() {
    for (Index layer = 0; layer < job_.model.layers; ++layer) {
      for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
        layer < job_.finished_layers ? replay(stages_[stage]) : quantize(layer, stage);
      }
      sink_.finish_layer(layer);
      meter_.charge(kSpill);
    }
  }

 private:
  void quantize(Index layer, std::size_t index) {
    const Stage& stage = stages_[index];
    const DevicePacked packed = worker_.backend.allocate_packed(job_.grid, stage.inputs, stage.outputs());
    IncomingStage incoming(worker_, feed_, stage, {job_.stored});
    meter_.charge(kLoad);

    if (!factor_) calibrate(layer, stage, incoming.vectors());
    solve_shares(stage, incoming.take_matrix(), packed.view());
    const auto downloads = spill(index, packed.view());
    if (index + 1 == stages_.size() || !stages_[index + 1].same_input_as_previous) factor_.reset();
    if (is_needed_later(layer, index)) propagate(stage, incoming.vectors(), packed.view());
  }

  void calibrate(Index layer, const Stage& stage, const DeviceMatrix& vectors) {
    DeviceMatrix hessian = states_.hessian(stage, vectors);
    meter_.charge(kHessian);
    sum_upper_triangle(worker_, hessian);
    meter_.charge(kReduce);
    factor_.emplace(worker_.backend, worker_.ranks, std::move(hessian), kDefaultDamping,
                    job_.model.prefix(layer) + stage.linears[0].name);
    meter_.charge(kFactor);
  }

  void solve_shares(const Stage& stage, const DeviceMatrix& stored, const DevicePackedView& packed) {
    meter_.charge(kLoad);
    const DeviceView weights = DeviceStage{.matrix = stored}.dense(stage, job_.stored);
    const Range own = outputs_of_rank(weights.rows, worker_.ranks.rank(), worker_.ranks);
    solve(worker_.backend, factor_.value(), job_.grid, weights.row_block(own), packed.outputs(own));
    gather_outputs(worker_, packed.words);
    gather_outputs(worker_, packed.scales);
    meter_.charge(kSolve);
  }

  std::array<std::unique_ptr<Transfer>, 2> spill(std::size_t index, const DevicePackedView& packed) {
    if (!worker_.ranks.is_root()) return {};
    const HostPackedView room = sink_.room_for(index, factor_.value().damping());
    std::array downloads{worker_.backend.download(packed.words, room.words),
                         worker_.backend.download(packed.scales, room.scales)};
    meter_.charge(kSpill);
    return downloads;
  }

  void propagate(const Stage& stage, const DeviceMatrix& vectors, const DevicePackedView& packed) {
    const StageWeights weights{vectors, worker_.backend.allocate_operand(compute_, stage.inputs, stage.outputs())};
    worker_.backend.dequantize(packed, job_.grid, weights.matrix);
    states_.run(stage, weights);
    meter_.charge(kForward);
  }

  void replay(const Stage& stage) {
    const StageWeights weights = IncomingStage(worker_, feed_, stage, {.grid = job_.grid}).unpack(compute_);
    meter_.charge(kLoad);
    states_.run(stage, weights);
    meter_.charge(kForward);
  }

  [[nodiscard]] bool is_needed_later(Index layer, std::size_t index) const {
    const auto reads_it = [&](const Stage& later) { return later.source == stages_[index].target; };
    return layer + 1 < job_.model.layers || std::ranges::any_of(std::span(stages_).subspan(index + 1), reads_it);
  }

  Worker worker_;
  const QuantizeJob& job_;
  WeightFeed& feed_;
  LayerSink& sink_;
  PhaseMeter& meter_;
  std::vector<Stage> stages_;
  DType compute_;
  HiddenStates states_;
  std::optional<Factor> factor_;  // kept while the next stage has the same input
};

}  // namespace

void quantize_layers(Worker worker, const QuantizeJob& job, const Placement& placement, WeightFeed& feed,
                     LayerSink& sink, PhaseMeter& meter) {
  LayerLoop(worker, job, placement, feed, sink, meter).run();
}

}  // namespace gptq
