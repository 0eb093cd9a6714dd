#include "model/transforms/rotation.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "kernels/gptq/mixing.h"

namespace gptq {
namespace {

/// The Hartley matrix with random signs on its rows: as flat as a Hadamard matrix nearly, and there is one of every
/// size. A reflection after it brings the vector of ones back to itself, so that it commutes with LayerNorm too.
/// A resumed job must get the same matrix, so this may never change.
DeviceMatrix orthogonal_matrix(Backend& backend, Index size) {
  const auto n = static_cast<double>(size);
  std::mt19937_64 random(size);  // NOLINT(bugprone-random-generator-seed)
  std::vector<double> signs(size);
  std::vector<double> wave(size);
  for (Index i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / n;
    signs[i] = random() % 2 == 0 ? 1 : -1;
    wave[i] = (std::cos(angle) + std::sin(angle)) / std::sqrt(n);
  }
  std::vector<double> row(size);
  const auto make_row = [&](Index i) {
    for (Index j = 0, phase = 0; j < size; ++j, phase += i - (phase + i < size ? 0 : size))
      row[j] = signs[i] * wave[phase];
  };

  std::vector<double> normal(size, -1);
  for (Index i = 0; i < size; ++i) {
    make_row(i);
    std::ranges::transform(normal, row, normal.begin(), std::plus());
  }
  const double square = std::max(1e-30, std::inner_product(normal.begin(), normal.end(), normal.begin(), 0.0));

  DeviceMatrix matrix = backend.allocate_operand(DType::f32, size, size);
  const HostMatrix strip = host_matrix(DType::f32, std::min<Index>(size, 64), size);
  for (const Range rows : pieces_of({0, size}, strip.rows)) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      make_row(i);
      const double along = 2 * std::inner_product(row.begin(), row.end(), normal.begin(), 0.0) / square;
      for (Index j = 0; j < size; ++j)
        *strip.at<float>(i - rows.begin, j) = static_cast<float>(row[j] - along * normal[j]);
    }
    backend.upload(strip.top(rows.size()), matrix.row_block(rows));
  }
  return matrix;
}

float root_mean_square(std::span<const float> values) {
  return static_cast<float>(std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                                      static_cast<double>(values.size())));
}

std::vector<float> bias_before_weight(std::span<const float> weight, std::span<const float> bias) {
  std::vector<float> quotients(weight.size());
  std::ranges::transform(bias, weight, quotients.begin(), [](float b, float w) { return b == 0 ? 0 : b / w; });
  return quotients;
}

}  // namespace

Rotation::Rotation(Backend& backend, const Architecture& model)
    : backend_(backend), model_(model), residual_(orthogonal_matrix(backend, model.hidden)) {
  for (const Attention& attention : model.branches<Attention>()) {
    const Index size = attention.value_size();
    if (!values_by_size_.contains(size)) values_by_size_[size] = orthogonal_matrix(backend, size);
  }
}

void Rotation::apply(DeviceView embeddings) const {
  mix_columns(backend_, embeddings, residual_);
}

void Rotation::apply(const DeviceStage& tensors) const {
  const Stage& stage = tensors.stage;
  const DeviceView weights = tensors.dense();
  if (stage.then == Then::add_to_residual) {
    mix_rows(backend_, weights, residual_);
    mix_columns(backend_, tensors.part(kBias), residual_);
  } else if (stage.norm.empty()) {
    apply(weights);
  } else if (stage.after != Then::pass_on) {
    fold_norm(tensors);
  }

  if (stage.then != Then::attend && stage.after != Then::attend) return;

  const Attention& attention = model_.attention_of(stage);
  if (attention.gated || !attention.has_plain_values()) return;
  const DeviceView of_values = values_by_size_.at(attention.value_size());
  for (Index kv_head = 0; stage.then == Then::attend && kv_head < attention.heads.kv_heads; ++kv_head) {
    mix_rows(backend_, weights.row_block(attention.values_of(kv_head)), of_values);
    mix_columns(backend_, tensors.part(kBias).col_block(attention.values_of(kv_head)), of_values);
  }
  if (stage.after == Then::attend) {
    for (const Range head : pieces_of({0, stage.inputs}, attention.value_size()))
      mix_columns(backend_, weights.col_block(head), of_values);
  }
}

// (x̂·γ + β) Wᵀ = (x̂R·c + (β/γ)R·c) (W·diag(γ/c)·R)ᵀ. With c a power of two near γ's size, the weights keep theirs.
void Rotation::fold_norm(const DeviceStage& tensors) const {
  std::vector<float> weight = backend_.values_of(tensors.part(kNormWeight));
  std::vector<float> bias = bias_before_weight(weight, backend_.values_of(tensors.part(kNormBias)));
  const float size = std::exp2(std::round(std::log2(std::max(root_mean_square(weight), 0x1p-10F))));
  for (float& value : weight) value /= size;
  for (float& value : bias) value *= size;
  const DeviceMatrix folded = backend_.copy_of(view_of(weight));
  mix_columns(backend_, tensors.dense(), residual_, folded);
  if (!tensors.float_weights().empty()) mix_columns(backend_, tensors.float_weights(), residual_, folded);

  std::ranges::fill(weight, size);
  backend_.upload(view_of(weight), tensors.part(kNormWeight));
  backend_.upload(view_of(bias), tensors.part(kNormBias));
  mix_columns(backend_, tensors.part(kNormBias), residual_);
}

bool Rotation::suits(const Architecture& model) {
  return model.gives_logits() && model.input.norm.empty() && model.input.width == 0 &&
         !model.names.final_norm.empty() && model.residual_width() == model.hidden &&
         std::ranges::none_of(model.branches<Attention>(), &Attention::has_indexer) &&
         std::ranges::all_of(model.distinct_stages(), &std::string::empty, &Stage::closing_norm);
}

bool Rotation::can_fold(const HostStage& tensors) {
  constexpr float kLargest = 4;  // beside a normed input of size 1, in types of eight significant bits
  return root_mean_square(bias_before_weight(tensors.part(kNormWeight).span<float>(),
                                             tensors.part(kNormBias).span<float>())) <= kLargest;
}

}  // namespace gptq
