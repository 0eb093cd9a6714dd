#include "storage/tensors/pickle.h"

#include <unordered_map>

#include "kernels/core/error.h"

namespace gptq {
namespace {

constexpr Index kLongestPickle = 16 * kMiB;
constexpr std::size_t kMostValues = std::size_t{1} << 21U;
constexpr Index kLongestText = 65536;
constexpr Index kBlock = 256 * Index{1024};

/// The opcodes that PyTorch writes for a state dict, at protocols 2 to 5.
enum Opcode : std::uint8_t {
  kMark = 0x28,
  kEmptyTuple = 0x29,
  kStop = 0x2E,
  kFloat = 0x47,
  kInt = 0x4A,
  kInt1 = 0x4B,
  kInt2 = 0x4D,
  kNone = 0x4E,
  kPersistentId = 0x51,
  kReduce = 0x52,
  kShortString = 0x55,
  kUnicode = 0x58,
  kEmptyList = 0x5D,
  kAppend = 0x61,
  kBuild = 0x62,
  kGlobal = 0x63,
  kAppends = 0x65,
  kGet = 0x68,
  kLongGet = 0x6A,
  kPut = 0x71,
  kLongPut = 0x72,
  kSetItem = 0x73,
  kTuple = 0x74,
  kSetItems = 0x75,
  kEmptyDict = 0x7D,
  kProtocol = 0x80,
  kNewObject = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTrue = 0x88,
  kFalse = 0x89,
  kLong1 = 0x8A,
  kShortUnicode = 0x8C,
  kEmptySet = 0x8F,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

}  // namespace

class Pickle::Reader {
 public:
  Reader(Pickle& pickle, const Bytes& file, Range range, bool (*is_allowed)(std::string_view))
      : pickle_(pickle), file_(file), range_(range), is_allowed_(is_allowed) {}

  void run() {
    for (Index opcode = number(1); opcode != kStop; opcode = number(1)) {
      if (!read_scalar(opcode) && !read_container(opcode) && !read_reference(opcode)) {
        throw InputError("{}: its pickle has the operation 0x{:02X}, which plain weights never need", file_.name(),
                         opcode);
      }
    }
    pickle_.root_ = top();
    pickle_.end_ = range_.begin + used_;
  }

 private:
  using Id = std::uint32_t;

  bool read_scalar(Index opcode) {
    switch (opcode) {
      case kProtocol: take(1); break;
      case kFrame: take(8); break;
      case kNone:
      case kTrue:
      case kFalse:
      case kEmptySet: push({}); break;
      case kFloat: take(8), push({}); break;
      case kInt1: push({Kind::integer, number(1)}); break;
      case kInt2: push({Kind::integer, number(2)}); break;
      case kInt: push({Kind::integer, static_cast<std::int32_t>(number(4))}); break;
      case kLong1: push(long_integer(take(number(1)))); break;
      case kShortString:
      case kShortUnicode: push({Kind::text, 0, std::string(take(number(1)))}); break;
      case kUnicode: push({Kind::text, 0, std::string(take(number(4)))}); break;
      default: return false;
    }
    return true;
  }

  bool read_container(Index opcode) {
    switch (opcode) {
      case kMark: marks_.push_back(stack_.size()); break;
      case kEmptyTuple:
      case kEmptyList: push({Kind::sequence}); break;
      case kEmptyDict: push({Kind::dictionary}); break;
      case kTuple1:
      case kTuple2:
      case kTuple3: push({.kind = Kind::sequence, .parts = pop(opcode - kTuple1 + 1)}); break;
      case kTuple: push({.kind = Kind::sequence, .parts = pop_to_mark()}); break;
      case kAppend: extend(pop(1), Kind::sequence); break;
      case kAppends: extend(pop_to_mark(), Kind::sequence); break;
      case kSetItem: extend(pop(2), Kind::dictionary); break;
      case kSetItems: extend(pop_to_mark(), Kind::dictionary); break;
      default: return false;
    }
    return true;
  }

  bool read_reference(Index opcode) {
    switch (opcode) {
      case kPut:
      case kLongPut: memo_[number(opcode == kPut ? 1 : 4)] = top(); break;
      case kMemoize: memo_.emplace(std::ssize(memo_), top()); break;
      case kGet:
      case kLongGet: recall(number(opcode == kGet ? 1 : 4)); break;
      case kGlobal: {
        const std::string module = line();
        push_global(module, line());
        break;
      }
      case kStackGlobal: {
        const std::vector<Id> names = pop(2);
        push_global(pickle_.values_[names[0]].text, pickle_.values_[names[1]].text);
        break;
      }
      case kReduce:
      case kNewObject: push_call(pop(2)); break;
      case kPersistentId: push({.kind = Kind::persistent, .parts = pop(1)}); break;
      case kBuild: pop(1); break;  // only attaches attributes
      default: return false;
    }
    return true;
  }

  void push_global(const std::string& module, const std::string& name) {
    std::string global = module + '.' + name;
    if (!is_allowed_(global)) {
      throw InputError("{}: its pickle asks for '{:.200}', which is not part of plain weights. Nothing was run.",
                       file_.name(), global);
    }
    push({Kind::global, 0, std::move(global)});
  }

  void push_call(std::vector<Id> parts) {
    const bool makes_dictionary =
        pickle_.checked(pickle_.values_[parts[0]], Kind::global).text == "collections.OrderedDict";
    push(makes_dictionary ? Value{Kind::dictionary} : Value{.kind = Kind::call, .parts = std::move(parts)});
  }

  /// Sizes are never negative or this long, so other numbers need no value.
  static Value long_integer(std::string_view bytes) {
    if (bytes.size() > 7 || (!bytes.empty() && static_cast<unsigned char>(bytes.back()) >= 0x80)) return {};
    return {Kind::integer, little_endian(bytes)};
  }

  void recall(Index key) {
    require(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  void push(Value value) {
    require(pickle_.values_.size() < kMostValues);
    stack_.push_back(static_cast<Id>(pickle_.values_.size()));
    pickle_.values_.push_back(std::move(value));
  }

  [[nodiscard]] Id top() const {
    require(!stack_.empty());
    return stack_.back();
  }

  std::vector<Id> pop(std::size_t count) {
    require(count <= stack_.size());
    std::vector<Id> taken(stack_.end() - static_cast<Index>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return taken;
  }

  std::vector<Id> pop_to_mark() {
    require(!marks_.empty() && marks_.back() <= stack_.size());
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void extend(const std::vector<Id>& parts, Kind kind) {
    Value& whole = pickle_.values_[top()];
    require(whole.kind == kind);
    whole.parts.insert(whole.parts.end(), parts.begin(), parts.end());
  }

  /// The next `count` bytes, which are valid until the next call.
  std::string_view take(Index count) {
    require(count <= kLongestText && used_ + count <= std::min(range_.size(), kLongestPickle));
    if (used_ + count > std::ssize(read_))
      read_ += file_.read_string(range_.begin + std::ssize(read_), std::min(kBlock, range_.size() - std::ssize(read_)));
    used_ += count;
    return std::string_view(read_).substr(used_ - count, count);
  }

  Index number(Index bytes) { return little_endian(take(bytes)); }

  std::string line() {
    std::string text;
    for (char letter = take(1)[0]; letter != '\n'; letter = take(1)[0]) text += letter;
    return text;
  }

  void require(bool condition) const {
    if (!condition)
      throw InputError("{}: its pickle is damaged, cut short or too large, at byte {}", file_.name(),
                       range_.begin + used_);
  }

  Pickle& pickle_;
  const Bytes& file_;
  Range range_;
  bool (*is_allowed_)(std::string_view);
  std::string read_;
  Index used_ = 0;
  std::vector<Id> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<Index, Id> memo_;
};

Pickle::Pickle(const Bytes& file, Range range, bool (*is_allowed)(std::string_view)) : name_(file.name()) {
  Reader(*this, file, range, is_allowed).run();
}

Pickle::Kind Pickle::kind_of_part(const Value& whole, std::size_t index) const {
  return index < whole.parts.size() ? values_[whole.parts[index]].kind : Kind::other;
}

const Pickle::Value& Pickle::part(const Value& whole, std::size_t index, Kind kind) const {
  static const Value missing;
  return checked(index < whole.parts.size() ? values_[whole.parts[index]] : missing, kind);
}

const Pickle::Value& Pickle::checked(const Value& value, Kind kind) const {
  if (value.kind != kind) throw InputError("{}: its pickle is not a plain dictionary of tensors", name_);
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): callers pass members
}

}  // namespace gptq
