#include "worker/quantize/module_errors.h"

#include <cmath>
#include <numeric>

#include "worker/quantize/stage_solver.h"

namespace gptq {
namespace {

/// So many tokens measure an error to two digits. They are a sample's last, as its first can outweigh all the others.
constexpr Index kTokens = 64;

enum Sum : std::uint8_t { kOutput, kRounded, kPlain, kSums };

DeviceMatrix receive_inputs(Worker worker, const DeviceStage& source, HiddenStates& held_out) {
  DeviceMatrix x = worker.backend.allocate(held_out.forward().compute_type(), kTokens, source.stage.inputs);
  worker.backend.zero(x);
  if (worker.ranks.is_root()) {
    held_out.visit_inputs(source.stage, source.vectors, [&](const Chunk& /*chunk*/, DeviceView inputs) {
      const Range rows{std::max<Index>(0, inputs.rows - kTokens), inputs.rows};
      worker.backend.copy(inputs.row_block(rows), x.top(rows.size()));
      return false;
    });
  }
  worker.ranks.broadcast(x);
  return x;
}

void add_squares(Backend& backend, DeviceView x, DeviceView weights, const DevicePacked& packed, Grid grid,
                 bool is_plain, DeviceView sums) {
  const DType type = x.empty() ? DType::f32 : x.type;
  const auto outputs_of = [&](const auto& fill) {
    DeviceMatrix operand = backend.allocate_operand(type, weights.cols, weights.rows);
    fill(operand);
    if (x.empty()) return operand;
    DeviceMatrix product = backend.allocate_operand(DType::f32, x.rows, weights.rows);
    backend.multiply({.a = x, .b = operand, .c = product});
    return product;
  };
  const DeviceMatrix wanted = outputs_of([&](DeviceView operand) { backend.transpose(weights, {}, operand); });
  const auto add_error = [&](const DevicePacked& codes, Grid on, Sum sum) {
    const DeviceMatrix found = outputs_of([&](DeviceView operand) { backend.dequantize(codes, on, operand); });
    backend.blend({.a = found, .b = wanted, .factor = -1, .target = found});
    backend.add_column_squares(found, sums.row_block({sum, sum + 1}));
  };
  backend.add_column_squares(wanted, sums.row_block({kOutput, kOutput + 1}));
  add_error(packed, grid, kRounded);

  if (is_plain) return backend.copy(sums.row_block({kRounded, kRounded + 1}), sums.row_block({kPlain, kPlain + 1}));
  grid.grouping = Grouping::neighbours;
  const DeviceMatrix block = backend.allocate(DType::u8, 1, DevicePacked::bytes(grid, weights.cols, weights.rows));
  const auto plain = DevicePacked::within(block, grid, weights.cols, weights.rows);
  solve(backend, {weights}, grid, {ScaleAim::full_range}, plain);
  add_error(plain, grid, kPlain);
}

}  // namespace

std::vector<ModuleError> measure_errors(Worker worker, const DeviceStage& source, const DeviceStage& result,
                                        HiddenStates* held_out) {
  const Stage& stage = source.stage;
  std::vector<ModuleError> errors(stage.linears.size());
  if (!result.layout.grid) return errors;

  const DeviceMatrix x = held_out != nullptr ? receive_inputs(worker, source, *held_out) : DeviceMatrix{};
  const DeviceMatrix sums = worker.backend.allocate(DType::f32, kSums, stage.outputs());
  worker.backend.zero(sums);
  const bool is_plain = held_out == nullptr && result.layout.sparsity.pruned == 0;
  const Range own = own_outputs(stage, worker.ranks);
  for (const Range slab : worker.backend.traits().cached_slabs(own.size(), stage.inputs)) {
    const Range outputs{own.begin + slab.begin, own.begin + slab.end};
    add_squares(worker.backend, x, source.dense().row_block(outputs), result.packed().outputs(outputs),
                *result.layout.grid, is_plain, sums.col_block(outputs));
  }
  worker.ranks.sum(sums);

  const std::vector<float> values = worker.backend.values_of(sums);
  std::ranges::transform(stage.linears, errors.begin(), [&](const Linear& linear) {
    const auto size = [&](Sum sum) {
      const auto first = values.begin() + sum * sums.cols + stage.outputs_of(linear).begin;
      return std::sqrt(std::reduce(first, first + linear.outputs, 0.0));
    };
    const double output = std::max(size(kOutput), 1e-30);
    return ModuleError{size(kRounded) / output, size(kPlain) / output};
  });
  return errors;
}

}  // namespace gptq
