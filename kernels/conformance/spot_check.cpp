#include "kernels/conformance/spot_check.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"
#include "kernels/rehearsal/rehearsal_backend.h"

namespace gptq::conformance {
namespace {

bool is_float(DType type) {
  return type != DType::i32 && type != DType::u8;
}

/// For the turns in which the call itself must do nothing.
class IdleProbe : public Probe {
 public:
  Backend& backend() final { return idle_; }

 private:
  RehearsalBackend idle_{cuda_traits(90)};
};

class Measuring final : public IdleProbe {
 public:
  std::vector<DeviceView> operands;

 private:
  DeviceView operand(DeviceView view, Values /*values*/, std::optional<Tolerance> /*tolerance*/) override {
    return operands.emplace_back(view);
  }
};

/// The device's reserved block, in which each rehearsed view has its place.
class Memory {
 public:
  explicit Memory(Backend& device) : device_(device), block_(device.allocate_all()) {}

  [[nodiscard]] Backend& device() const { return device_; }

  [[nodiscard]] DeviceView real(DeviceView rehearsed) const {
    rehearsed.data = block_.data + RehearsalBackend::offset_of(rehearsed);
    return rehearsed;
  }

  /// A contiguous copy, with floats as f32.
  [[nodiscard]] HostMatrix read(DeviceView rehearsed) const {
    HostMatrix stored = host_matrix(rehearsed.type, rehearsed.rows, rehearsed.cols);
    device_.download(real(rehearsed), stored);
    if (!is_float(stored.type) || stored.type == DType::f32) return stored;
    HostMatrix floats = host_matrix(DType::f32, stored.rows, stored.cols);
    convert(stored, floats);
    return floats;
  }

 private:
  Backend& device_;
  DeviceMatrix block_;
};

double entry_of(HostView matrix, Index row, Index col) {
  if (matrix.type == DType::u8) return *matrix.at<std::uint8_t>(row, col);
  if (matrix.type == DType::i32) return *matrix.at<std::int32_t>(row, col);
  return *matrix.at<float>(row, col);
}

/// An operand may have billions of entries, so a small tile is uploaded and the device repeats it.
class Filling final : public IdleProbe {
 public:
  explicit Filling(const Memory& memory) : memory_(memory) {}

 private:
  DeviceView operand(DeviceView view, Values values, std::optional<Tolerance> /*tolerance*/) override {
    // Primes, and others for the next operand, so that an index that is wrong by a tile or a stride shows.
    constexpr std::array<std::array<Index, 2>, 3> kPeriods{{{61, 251}, {59, 241}, {53, 239}}};
    const auto [height, width] = kPeriods[filled_++ % kPeriods.size()];
    const HostMatrix tile = make_tile(view.type, std::min(view.rows, height),
                                      values.distinct ? view.cols : std::min(view.cols, width), values);

    Backend& device = memory_.device();
    const DeviceView whole = memory_.real(view);
    device.upload(in_type(tile, view.type), whole.block({0, tile.rows}, {0, tile.cols}));
    for (Index done = tile.cols; done < whole.cols; done *= 2) {
      const Index more = std::min(done, whole.cols - done);
      device.copy(whole.block({0, tile.rows}, {0, more}), whole.block({0, tile.rows}, {done, done + more}));
    }
    for (Index done = tile.rows; done < whole.rows; done *= 2) {
      const Index more = std::min(done, whole.rows - done);
      device.copy(whole.top(more), whole.row_block({done, done + more}));
    }

    // The CPU's operands are read back from the device, so without this a broken copy would fool both sides alike.
    const Index row = view.rows - 1;
    const Range cols{view.cols - std::min(view.cols, width), view.cols};
    const HostMatrix arrived = memory_.read(view.block({row, row + 1}, cols));
    for (Index col = cols.begin; col < cols.end; ++col) {
      if (entry_of(arrived, 0, col - cols.begin) != entry_of(tile, row % tile.rows, col % tile.cols))
        throw Error("entry ({}, {}) of an operand is not what was copied there", row, col);
    }
    return view;
  }

  /// Floats are f32.
  HostMatrix make_tile(DType type, Index rows, Index cols, Values values) {
    HostMatrix tile = host_matrix(is_float(type) ? DType::f32 : type, rows, cols);
    const Index count = values.high - values.low + 1;
    Index step = count * 5 / 8;  // steps that share no factor with the count reach every number once
    while (std::gcd(step, count) != 1) ++step;
    for (Index i = 0; i < tile.size(); ++i) {
      const Index number =
          values.low + (values.distinct ? (i + 1) * step : static_cast<Index>(random_() >> 1U)) % count;
      if (tile.type == DType::f32) *tile.at<float>(0, i) = static_cast<float>(number) * values.unit;
      if (tile.type == DType::i32) *tile.at<std::int32_t>(0, i) = static_cast<std::int32_t>(number);
      if (tile.type == DType::u8) *tile.at<std::uint8_t>(0, i) = static_cast<std::uint8_t>(number);
    }
    return tile;
  }

  static HostMatrix in_type(HostView tile, DType type) {
    HostMatrix stored = host_matrix(type, tile.rows, tile.cols);
    convert(tile, stored);
    return stored;
  }

  const Memory& memory_;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  std::size_t filled_ = 0;
};

/// The CPU's turns. They come before the device's, which may overwrite its operands.
class Expecting final : public Probe {
 public:
  /// The start of every side, the end of every side, and then places between.
  static constexpr int kTurns = 4;

  Expecting(const Memory& memory, Backend& cpu) : memory_(memory), cpu_(cpu) {}

  Backend& backend() override { return cpu_; }
  [[nodiscard]] bool is_partial() const override { return true; }

  Range part(Index count, Index size) override {
    const Index parts = std::max<Index>(ceil_div(count, size), 1);
    const Index chosen = turn_ == 0 ? 0 : turn_ == 1 ? parts - 1 : static_cast<Index>(random_() % parts);
    return {chosen * size, std::min(count, (chosen + 1) * size)};
  }

  void end_turn() {
    ++turn_;
    inputs_.clear();
  }

  void compare() const {
    for (const Result& result : results_) compare(result);
  }

 private:
  struct Result {
    DeviceView place;
    HostMatrix wanted;
    Tolerance tolerance;
  };

  DeviceView operand(DeviceView view, Values /*values*/, std::optional<Tolerance> tolerance) override {
    const HostMatrix copy = memory_.read(view);
    if (tolerance) {
      results_.push_back({view, copy, *tolerance});
    } else {
      inputs_.push_back(copy);
    }
    return {copy.data, copy.type, copy.rows, copy.cols, copy.stride};  // the CPU's device memory is the host's
  }

  void compare(const Result& result) const {
    const auto& [place, wanted, tolerance] = result;
    const HostMatrix found = memory_.read(place);
    if (std::ranges::equal(found.span(), wanted.span())) return;
    double squares = 0;
    for (Index i = 0; i < wanted.size(); ++i) squares += entry_of(wanted, 0, i) * entry_of(wanted, 0, i);
    const double typical = std::sqrt(squares / static_cast<double>(wanted.size()));
    const double rounding = place.type == DType::bf16 ? 0x1p-8 : place.type == DType::f16 ? 0x1p-11 : 0;
    const double slack = tolerance.absolute + tolerance.relative * typical + (place.type == DType::f16 ? 0x1p-25 : 0);

    auto misses = static_cast<Index>(tolerance.misses * static_cast<double>(wanted.size()));
    for (Index i = 0; i < wanted.size(); ++i) {
      const double right = entry_of(wanted, 0, i);
      const double given = entry_of(found, 0, i);
      if (std::abs(given - right) <= slack + (tolerance.relative + rounding) * std::abs(right)) continue;
      if (misses-- == 0) throw Error("an entry of the result is {}, and {} on the CPU", given, right);
    }
  }

  const Memory& memory_;
  Backend& cpu_;
  std::mt19937_64 random_{2};  // NOLINT(bugprone-random-generator-seed)
  int turn_ = 0;
  std::vector<HostMatrix> inputs_;
  std::vector<Result> results_;
};

class Computing final : public Probe {
 public:
  explicit Computing(const Memory& memory) : memory_(memory) {}

  Backend& backend() override { return memory_.device(); }

 private:
  DeviceView operand(DeviceView view, Values /*values*/, std::optional<Tolerance> /*tolerance*/) override {
    return memory_.real(view);
  }

  const Memory& memory_;
};

}  // namespace

void CallList::add(std::string_view operation, std::initializer_list<Index> options, std::function<void(Probe&)> run) {
  Measuring measuring;
  run(measuring);
  const auto size_class = [](Index side) { return std::bit_width(static_cast<std::uint64_t>(side)) / 2; };
  std::string kind = fmt::format("{} {}", operation, options);
  Index elements = 0;
  for (const DeviceView view : measuring.operands) {
    kind += fmt::format(" {}:{}:{}:{:d}", name_of(view.type), size_class(view.rows), size_class(view.cols),
                        view.contiguous());
    elements += view.size();
  }
  Call& call = calls_[kind];
  if (call.run && call.elements >= elements) return;
  std::vector<std::string> operands;
  operands.reserve(measuring.operands.size());
  for (const DeviceView view : measuring.operands)
    operands.push_back(fmt::format("{} {} x {}", name_of(view.type), view.rows, view.cols));
  call = {operation, std::move(run), fmt::format("{}", fmt::join(operands, ", ")), elements};
}

void CallList::merge(const CallList& other) {
  calls_.insert_range(other.calls_);
}

void spot_check(Backend& device, Backend& cpu, const CallList::Call& call) try {
  const Memory memory(device);
  Filling filling(memory);
  call.run(filling);
  Expecting expecting(memory, cpu);
  for (int turn = 0; turn < Expecting::kTurns; ++turn, expecting.end_turn()) call.run(expecting);
  Computing computing(memory);
  call.run(computing);
  expecting.compare();
} catch (const Error& error) {
  throw Error("{} ({}): {}", call.operation, call.operands, error.what());
}

}  // namespace gptq::conformance
