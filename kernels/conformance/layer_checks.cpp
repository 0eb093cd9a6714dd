// The operations of the forward pass.

#include <cmath>
#include <numbers>

#include "kernels/conformance/reference.h"
#include "kernels/core/attention.h"

namespace gptq::conformance {
namespace {

Dense log_softmax(const Dense& x, const std::function<Index(Index)>& visible) {
  Dense result = x;
  for (Index i = 0; i < x.rows; ++i) {
    double largest = -INFINITY;
    for (Index j = 0; j < visible(i); ++j) largest = std::max(largest, x(i, j));
    const double total = largest + std::log(sum_over(visible(i), [&](Index j) { return std::exp(x(i, j) - largest); }));
    for (Index j = 0; j < x.cols; ++j) result(i, j) = j < visible(i) ? x(i, j) - total : -INFINITY;
  }
  return result;
}

Dense log_softmax(const Dense& x) {
  return log_softmax(x, [&](Index /*row*/) { return x.cols; });
}

void check_gather_rows(Backend& backend, Index width) {
  Fixture fixture(backend);
  const Dense table = fixture.normal(11, width, DType::f16);
  const Dense ids = fixture.integers(1, 20, 0, 10);
  const DeviceView target = fixture.blank(20, width);
  backend.gather_rows(fixture.put(table, DType::f16), fixture.put(ids, DType::i32), target);
  fixture.expect(target, {20, width, [&](Index i, Index j) { return table(static_cast<Index>(ids(0, i)), j); }}, 0,
                 "embedding");
}

void check_add_rows(Backend& backend, Index width) {
  Fixture fixture(backend);
  const Dense source = fixture.integers(5, width, -9, 9);
  const Dense ids = fixture.permutation(9);
  const Dense shares = fixture.integers(1, 5, 0, 3);
  Dense sums = fixture.integers(9, width, -9, 9);
  const DeviceView target = fixture.put(sums, DType::f32, 8);
  backend.add_rows(fixture.put(source), fixture.put(ids, DType::i32).col_block({0, 5}), fixture.put(shares), target);
  for (Index i = 0; i < 5 * sums.cols; ++i)
    sums(static_cast<Index>(ids(0, i % 5)), i / 5) += shares(0, i % 5) * source(i % 5, i / 5);
  fixture.expect(target, sums, 0, "added row");
}

void check_add_bias(Backend& backend, Index width) {
  Fixture fixture(backend);
  for (const DType type : fixture.compute_types()) {
    const Dense x = fixture.normal(3, width, type);
    const Dense bias = fixture.normal(1, width);
    const DeviceView target = fixture.put(x, type);
    backend.add_bias(fixture.put(bias), target);
    fixture.expect(target, {3, width, [&](Index i, Index j) { return x(i, j) + bias(0, j); }}, 1e-6, "bias");
  }
}

void check_gather_columns(Backend& backend) {
  Fixture fixture(backend);
  const Dense order = fixture.integers(1, 1101, -1, 36);
  for (const DType type : fixture.compute_types()) {
    const Dense source = fixture.normal(5, 37, type);
    const DeviceView target = fixture.blank(5, order.cols, type, 3);
    backend.gather_columns(fixture.put(source, type, 2), fixture.put(order, DType::i32), target);
    const auto wanted = [&](Index i, Index j) {
      return order(0, j) < 0 ? 0 : source(i, static_cast<Index>(order(0, j)));
    };
    fixture.expect(target, {5, order.cols, wanted}, 0, "gathered columns");
  }
}

void check_normalize(Backend& backend) {
  Fixture fixture(backend);
  for (const DType type : fixture.compute_types()) {
    for (const Index n : {5, 128, 301, 2104}) {
      const Dense noise = fixture.normal(3, n, DType::f16);
      const Dense x(3, n, [&](Index i, Index j) { return static_cast<float>(noise(i, j) + 7); });
      const Dense weight = fixture.normal(1, n);
      const Dense bias = fixture.normal(1, n);
      for (const auto& [centred, weighs] : {std::pair{false, true}, {true, true}, {false, false}}) {
        const DeviceView y = fixture.blank(3, n, type);
        backend.normalize({centred ? NormKind::layer : NormKind::rms, 0.25F,
                           weighs ? fixture.put(weight) : DeviceView{}, centred ? fixture.put(bias) : DeviceView{}},
                          fixture.put(x), y);
        const auto average = [&](const auto& term) {
          return Dense(3, 1, [&](Index i, Index /*col*/) {
            return sum_over(n, [&](Index k) { return term(i, k); }) / static_cast<double>(n);
          });
        };
        const Dense mean = average([&](Index i, Index k) { return centred ? x(i, k) : 0; });
        const Dense variance = average([&](Index i, Index k) { return std::pow(x(i, k) - mean(i, 0), 2); });
        const Dense wanted(3, n, [&](Index i, Index j) {
          return (x(i, j) - mean(i, 0)) / std::sqrt(variance(i, 0) + 0.25) * (weighs ? weight(0, j) : 1) +
                 (centred ? bias(0, j) : 0);
        });
        fixture.expect(y, wanted, 1e-5, "norm");
      }
    }
  }
}

double activated(Activation function, double x) {
  switch (function) {
    case Activation::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::relu: return std::max(x, 0.0);
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::squared_relu: return x * std::max(x, 0.0);
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
  }
  return NAN;
}

void check_activate(Backend& backend, Index width) {
  Fixture fixture(backend);
  for (const DType type : fixture.compute_types()) {
    Dense x = fixture.normal(4, 2 * width, type, 3);
    x(0, 0) = -1024;
    x(0, 1) = 128;  // its exponential overflows, and its square does not, even in f16
    x(0, width + 1) = 1;
    for (const Activation function : {Activation::gelu, Activation::gelu_tanh, Activation::relu, Activation::silu,
                                      Activation::squared_relu, Activation::sigmoid}) {
      const DeviceView in_place = fixture.put(x, type);
      backend.activate(function, in_place, {}, in_place);
      fixture.expect(in_place, {4, 2 * width, [&](Index i, Index j) { return activated(function, x(i, j)); }}, 2e-6,
                     "activation");
      const DeviceView gated = fixture.blank(4, width, type);
      const DeviceView halves = fixture.put(x, type);
      backend.activate(function, halves.col_block({0, width}), halves.col_block({width, 2 * width}), gated);
      fixture.expect(gated,
                     {4, width, [&](Index i, Index j) { return activated(function, x(i, j)) * x(i, width + j); }}, 1e-5,
                     "gate");
    }
  }
}

/// Two sequences of 3 new positions after 2 old ones, with 4 query heads on 2 key-value heads.
void check_heads_of(Backend& backend, DType type, Index size, bool by_group, Index pairs) {
  const bool rotates = pairs > 0;
  Fixture fixture(backend);
  const Dense qkv = fixture.normal(6, 8 * size, type);
  const Dense angles = fixture.normal(5, 2 * pairs);
  const Heads heads{
      {4, 2, size, by_group},       2, 3, 2, 8, fixture.blank(24, size, type), fixture.blank(32, size, type),
      fixture.blank(32, size, type)};
  backend.split_heads(fixture.put(qkv, type), rotates ? fixture.put(angles) : DeviceView{}, heads);

  const auto element = [&](Index token, Index head, Index i, bool turned) {
    if (!turned || i >= 2 * pairs) return qkv(token, head * size + i);
    const Index pair = i % pairs;
    const double other = i == pair ? -qkv(token, head * size + i + pairs) : qkv(token, head * size + pair);
    return qkv(token, head * size + i) * angles(2 + token % 3, pair) + other * angles(2 + token % 3, pairs + pair);
  };
  const auto query = [&](Index token, Index head, Index i) {
    return element(token, by_group ? head / 2 * 4 + head % 2 : head, i, rotates);
  };
  const auto cached = [&](bool is_key) {
    return Dense(32, size, [&](Index row, Index i) {
      const Index kv_head = row / 8 % 2;
      const Index head = by_group ? 4 * kv_head + (is_key ? 2 : 3) : kv_head + (is_key ? 4 : 6);
      return row % 8 < 2 || row % 8 >= 5 ? NAN : element(row / 16 * 3 + row % 8 - 2, head, i, rotates && is_key);
    });
  };
  fixture.expect(
      heads.queries,
      {24, size, [&](Index row, Index i) { return query(row / 12 * 3 + row % 6 / 2, row / 6 % 2 * 2 + row % 2, i); }},
      1e-6, "queries");
  fixture.expect(heads.keys, cached(true), 1e-6, "keys");
  fixture.expect(heads.values, cached(false), 0, "values");

  const DeviceView merged = fixture.blank(6, 4 * size, type);
  backend.merge_heads(heads, merged);
  fixture.expect(merged, {6, 4 * size, [&](Index token, Index j) { return query(token, j / size, j % size); }}, 1e-6,
                 "merged heads");
}

void check_heads(Backend& backend) {
  for (const DType type : Fixture(backend).compute_types()) {
    check_heads_of(backend, type, 70, true, 35);
    check_heads_of(backend, type, 48, false, 9);
    check_heads_of(backend, type, 48, false, 16);
    check_heads_of(backend, type, 48, true, 0);
  }
}

/// Items 1 to 3 of sequences with 2 key-value heads, each item 5 positions from 30 on, with 2 query heads.
void check_softmax(Backend& backend) {
  Fixture fixture(backend);
  for (const DType type : fixture.compute_types()) {
    for (const bool biased : {false, true}) {
      const Dense x = fixture.normal(30, 48, DType::f32, biased ? 8 : 90000);  // as from queries and keys near 300
      const Dense bias = fixture.normal(4, 35, DType::f32, 8);
      const DeviceView y = fixture.blank(30, 48, type);
      backend.softmax(fixture.put(x), 0.125F, {2, 10, 30, 1, biased ? fixture.put(bias) : DeviceView{}}, y);
      const Dense scaled(30, 48, [&](Index i, Index j) {
        return (x(i, j) + (biased && j < 35 ? bias((1 + i / 10) % 2 * 2 + i % 2, j) : 0)) / 8;
      });
      const Dense logs = log_softmax(scaled, [](Index i) { return 31 + i % 10 / 2; });
      fixture.expect(y, {30, 48, [&](Index i, Index j) { return std::exp(logs(i, j)); }}, 2e-6, "softmax");
    }
  }
}

/// Two heads of 20 positions, with a window of 7, and then with all keys and a bias by distance.
void check_masks(Backend& backend) {
  Fixture fixture(backend);
  const Dense x = fixture.normal(40, 32);
  const Dense bias = fixture.normal(2, 39);
  for (const bool windowed : {true, false}) {
    const DeviceView y = fixture.blank(40, 32);
    backend.softmax(fixture.put(x), 1,
                    windowed ? KeyMask{.rows_per_item = 20, .window = 7}
                             : KeyMask{.rows_per_item = 20, .key_bias = fixture.put(bias), .all_keys = 20},
                    y);
    const Dense logs = log_softmax(Dense(40, 32, [&](Index i, Index j) {
      if (windowed) return j <= i % 20 && j > i % 20 - 7 ? x(i, j) : -1e9;
      return j < 20 ? x(i, j) + bias(i / 20, 19 + j - i % 20) : -1e9;
    }));
    fixture.expect(y, {40, 32, [&](Index i, Index j) { return std::exp(logs(i, j)); }}, 2e-6, "masked softmax");
  }
}

struct AttentionCase {
  Index head_size;
  Index past;
  Index window;
  float cap;
  Index bias_columns;
  bool sees_all;
};

/// One sequence of 70 new positions, with 4 query heads on 2 key-value heads.
void check_attention_of(Backend& backend, DType type, const AttentionCase& given) {
  constexpr Index kLength = 70;
  constexpr Index kCapacity = 112;
  constexpr float kScale = 0.125F;
  const Index size = given.head_size;
  Fixture fixture(backend);
  const Dense queries = fixture.normal(4 * kLength, size, DType::bf16);
  const Dense keys = fixture.normal(2 * kCapacity, size, DType::bf16);
  const Dense values = fixture.normal(2 * kCapacity, size, DType::bf16);
  const Dense bias = fixture.normal(4, given.bias_columns, DType::f32, 8);
  const Heads heads{{4, 2, size},
                    1,
                    kLength,
                    given.past,
                    kCapacity,
                    fixture.put(queries, type),
                    fixture.put(keys, type),
                    fixture.put(values, type)};
  attend_in_tiles(backend, {heads, kScale, given.cap, fixture.put(bias), given.window, given.sees_all ? kLength : 0});

  const auto cached = [](Index row, Index key) { return row / (2 * kLength) * kCapacity + key; };
  const Dense logs = log_softmax(Dense(queries.rows, kCapacity, [&](Index row, Index key) {
    const Index position = given.past + row / 2 % kLength;
    if (key >= (given.sees_all ? kLength : position + 1) || (given.window > 0 && key <= position - given.window))
      return -1e9;
    double score = sum_over(size, [&](Index i) { return queries(row, i) * keys(cached(row, key), i); });
    if (given.cap > 0) score = given.cap * std::tanh(score / given.cap);
    if (bias.cols > 0)
      score += bias(row / (2 * kLength) * 2 + row % 2, given.sees_all ? kLength - 1 + key - position : key);
    return kScale * score;
  }));
  const Dense weights(logs.rows, logs.cols, [&](Index row, Index key) { return std::exp(logs(row, key)); });
  const Dense wanted(queries.rows, size, [&](Index row, Index i) {
    return sum_over(kCapacity, [&](Index key) { return weights(row, key) * values(cached(row, key), i); });
  });
  fixture.expect(heads.queries, wanted, type == DType::bf16 ? 8e-3 : 2e-3, "attention");
}

void check_attention(Backend& backend) {
  for (const DType type : Fixture(backend).compute_types()) {
    check_attention_of(backend, type, {.head_size = 64});
    check_attention_of(backend, type, {.head_size = 80, .past = 37, .window = 9, .cap = 12});
    check_attention_of(backend, type, {.head_size = 136, .past = 3, .bias_columns = 73});
    check_attention_of(backend, type, {.head_size = 8, .bias_columns = 139, .sees_all = true});
  }
}

/// Each row's number is the middle of the interval of the token that it must choose.
void check_sample(Backend& backend) {
  Fixture fixture(backend);
  for (const int vocabulary : {3, 1003}) {
    const Dense logits = fixture.normal(12, vocabulary);
    const Dense logs = log_softmax({12, vocabulary, [&](Index i, Index j) { return logits(i, j) / 2; }});
    Dense wanted = fixture.integers(1, 12, 0, vocabulary - 1);
    wanted(0, 0) = 0;
    wanted(0, 1) = vocabulary - 1;
    const Dense uniforms(1, 12, [&](Index /*row*/, Index i) {
      const auto token = static_cast<Index>(wanted(0, i));
      return sum_over(token, [&](Index j) { return std::exp(logs(i, j)); }) + std::exp(logs(i, token)) / 2;
    });
    const DeviceView tokens = fixture.blank(1, 12, DType::i32);
    backend.sample(fixture.put(logits), 0.5F, fixture.put(uniforms), tokens);
    fixture.expect(tokens, wanted, 0, "sampled token");
  }
}

void check_score(Backend& backend) {
  Fixture fixture(backend);
  const Dense logits = fixture.normal(5, 1003, DType::f32, 4);
  Dense reference = fixture.normal(5, 1003, DType::f32, 4);
  const auto favourite = [](const Dense& rows, Index i) {
    Index best = 0;
    for (Index j = 0; j < rows.cols; ++j) best = rows(i, j) > rows(i, best) ? j : best;
    return best;
  };
  reference(3, favourite(logits, 3)) = 20;
  const Dense targets = fixture.integers(1, 5, 0, 1002);
  const DeviceView scores = fixture.blank(5, kScoreColumns);
  backend.score(fixture.put(logits), fixture.put(reference), fixture.put(targets, DType::i32), scores);
  const Dense own = log_softmax(logits);
  const Dense wanted = log_softmax(reference);
  fixture.expect(scores,
                 {5, kScoreColumns,
                  [&](Index i, Index column) {
                    if (column == kAgreement) return favourite(own, i) == favourite(wanted, i) ? 1.0 : 0.0;
                    if (column != kDivergence)
                      return -(column == kLoss ? own : wanted)(i, static_cast<Index>(targets(0, i)));
                    return sum_over(1003, [&](Index j) { return std::exp(wanted(i, j)) * (wanted(i, j) - own(i, j)); });
                  }},
                 1e-5, "scores");

  backend.score(fixture.put(logits), {}, fixture.put(targets, DType::i32), scores);
  fixture.expect(
      scores,
      {5, kScoreColumns,
       [&](Index i, Index column) {
         return column == kAgreement ? 1 : column == kDivergence ? 0 : -own(i, static_cast<Index>(targets(0, i)));
       }},
      1e-5, "scores with no reference");
}

}  // namespace

std::vector<Check> layer_checks() {
  return {{"gather_rows", on_both_widths<check_gather_rows>},
          {"gather_columns", check_gather_columns},
          {"add_rows", on_both_widths<check_add_rows>},
          {"add_bias", on_both_widths<check_add_bias>},
          {"normalize", check_normalize},
          {"activate", on_both_widths<check_activate>},
          {"split_and_merge_heads", check_heads},
          {"softmax", check_softmax},
          {"softmax_masks", check_masks},
          {"attend", check_attention},
          {"sample", check_sample},
          {"score", check_score}};
}

}  // namespace gptq::conformance
