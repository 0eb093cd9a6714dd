#include "storage/tensors/pytorch.h"

#include <set>

#include "kernels/core/error.h"
#include "storage/tensors/pickle.h"
#include "storage/tensors/zip.h"

namespace gptq {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr std::string_view kLegacyMagic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
constexpr std::size_t kMostDimensions = 8;
constexpr std::size_t kLongestName = 1024;

/// Storage classes and dtypes, in safetensors' spelling.
const std::map<std::string, std::string, std::less<>>& storage_types() {
  static const std::map<std::string, std::string, std::less<>> types{
      {"torch.FloatStorage", "F32"},     {"torch.float32", "F32"},
      {"torch.HalfStorage", "F16"},      {"torch.float16", "F16"},
      {"torch.BFloat16Storage", "BF16"}, {"torch.bfloat16", "BF16"},
      {"torch.DoubleStorage", "F64"},    {"torch.LongStorage", "I64"},
      {"torch.IntStorage", "I32"},       {"torch.ShortStorage", "I16"},
      {"torch.CharStorage", "I8"},       {"torch.ByteStorage", "U8"},
      {"torch.BoolStorage", "BOOL"},     {"torch.storage.UntypedStorage", "U8"},
      {"torch.uint16", "U16"},           {"torch.uint32", "U32"},
      {"torch.uint64", "U64"},           {"torch.float8_e4m3fn", "F8_E4M3"},
      {"torch.float8_e5m2", "F8_E5M2"}};
  return types;
}

bool is_allowed(std::string_view global) {
  static const std::set<std::string, std::less<>> others{"collections.OrderedDict",
                                                         "torch.Size",
                                                         "torch.Tensor",
                                                         "torch._utils._rebuild_tensor",
                                                         "torch._utils._rebuild_tensor_v2",
                                                         "torch._utils._rebuild_tensor_v3",
                                                         "torch._utils._rebuild_parameter",
                                                         "torch._utils._rebuild_parameter_with_state",
                                                         "torch._tensor._rebuild_from_type_v2"};
  return others.contains(global) || storage_types().contains(global);
}

/// A view of a storage. Its offset counts from the storage's start.
struct StoredTensor {
  TensorInfo info;
  std::string storage;
  Index storage_bytes = 0;
};

class StateDict {
 public:
  StateDict(const Bytes& file, Range range) : file_(file), pickle_(file, range, is_allowed) {}

  [[nodiscard]] Index end() const { return pickle_.end(); }

  [[nodiscard]] std::map<std::string, StoredTensor> tensors() const {
    std::map<std::string, StoredTensor> found;
    const Value& root = pickle_.root(Kind::dictionary);
    for (std::size_t i = 0; i < root.parts.size(); i += 2) {
      const std::string& name = pickle_.part(root, i, Kind::text).text;
      require(name.size() <= kLongestName, name);
      found[name] = tensor_of(name, arguments_of(pickle_.part(root, i + 1, Kind::call)));
    }
    return found;
  }

 private:
  /// The arguments of _rebuild_tensor, out of the calls that may be wrapped around it.
  [[nodiscard]] const Value& arguments_of(const Value& outermost) const {
    const Value* arguments = &pickle_.part(outermost, 1, Kind::sequence);
    if (pickle_.kind_of_part(*arguments, 0) == Kind::call)
      arguments = &pickle_.part(pickle_.part(*arguments, 0, Kind::call), 1, Kind::sequence);
    if (pickle_.kind_of_part(*arguments, 0) == Kind::global) arguments = &pickle_.part(*arguments, 2, Kind::sequence);
    return *arguments;
  }

  /// (storage, offset, size, stride, requires_grad, hooks, dtype), where a storage is ("storage", class, key, device,
  /// count).
  [[nodiscard]] StoredTensor tensor_of(const std::string& name, const Value& arguments) const {
    const Value& storage = pickle_.part(pickle_.part(arguments, 0, Kind::persistent), 0, Kind::sequence);
    const std::string& stored_type = type_of(name, pickle_.part(storage, 1, Kind::global));
    const bool has_own_type = pickle_.kind_of_part(arguments, 6) == Kind::global;
    TensorInfo info{has_own_type ? type_of(name, pickle_.part(arguments, 6, Kind::global)) : stored_type,
                    numbers_of(name, arguments, 2)};
    info.strides = numbers_of(name, arguments, 3);

    const auto bytes = tensor_bytes(info.dtype, info.shape);
    const auto offset = tensor_bytes(info.dtype, {pickle_.part(arguments, 1, Kind::integer).number});
    const auto storage_bytes = tensor_bytes(stored_type, {pickle_.part(storage, 4, Kind::integer).number});
    require(bytes && offset && storage_bytes && info.strides.size() == info.shape.size(), name);
    info.bytes = bytes.value();
    info.offset = offset.value();
    const auto extent = stored_extent(info);
    // A view that repeats elements, as expand() makes, must not turn a small file into a huge tensor.
    require(
        extent && info.offset + *extent <= storage_bytes.value() && info.bytes <= std::max(storage_bytes.value(), kMiB),
        name);
    if (is_row_major(info)) info.strides.clear();
    // A plain tensor has nothing after its hooks. Flags there would negate or conjugate it.
    require(pickle_.kind_of_part(arguments, has_own_type ? 7 : 6) != Kind::dictionary, name);
    const std::string& key = pickle_.part(storage, 2, Kind::text).text;
    require(key.size() <= kLongestName && pickle_.kind_of_part(storage, 5) == Kind::other, name);
    return {info, key, storage_bytes.value()};
  }

  static bool is_row_major(const TensorInfo& info) {
    Index expected = 1;
    for (std::size_t i = info.shape.size(); i-- > 0 && info.bytes > 0; expected *= info.shape[i]) {
      if (info.shape[i] != 1 && info.strides[i] != expected) return false;
    }
    return true;
  }

  [[nodiscard]] const std::string& type_of(const std::string& name, const Value& global) const {
    require(storage_types().contains(global.text), name);
    return storage_types().at(global.text);
  }

  [[nodiscard]] Shape numbers_of(const std::string& name, const Value& arguments, std::size_t index) const {
    const Value& list = pickle_.part(arguments, index, Kind::sequence);
    require(list.parts.size() <= kMostDimensions, name);
    Shape numbers;
    for (std::size_t i = 0; i < list.parts.size(); ++i) numbers.push_back(pickle_.part(list, i, Kind::integer).number);
    return numbers;
  }

  void require(bool condition, const std::string& name) const {
    if (!condition)
      throw InputError("{}: '{:.200}' is not a plain tensor that lies inside its storage", file_.name(), name);
  }

  const Bytes& file_;
  Pickle pickle_;
};

TensorTable read_zip_form(const Bytes& file) {
  const auto members = read_zip_directory(file);
  for (const auto& [name, member] : members) {
    if (member.is_compressed)
      throw InputError("{}: '{:.200}' is compressed, which torch.save never does", file.name(), name);
  }
  const auto pickle =
      std::ranges::find_if(members, [](const auto& member) { return member.first.ends_with("/data.pkl"); });
  if (pickle == members.end()) throw InputError("{} is a zip file, but not one that torch.save wrote", file.name());
  const std::string folder = pickle->first.substr(0, pickle->first.rfind('/') + 1);
  const auto range_of = [&](ZipMember member) {
    const Index begin = zip_data_offset(file, member.header);
    return Range{begin, begin + member.size};
  };
  // Its size alone tells "big" from "little".
  if (const auto order = members.find(folder + "byteorder"); order != members.end() && order->second.size == 3) {
    throw InputError("{} is big-endian, which is not read", file.name());
  }

  TensorTable table;
  for (auto& [name, tensor] : StateDict(file, range_of(pickle->second)).tensors()) {
    const auto member = members.find(folder + "data/" + tensor.storage);
    if (member == members.end() || member->second.size != tensor.storage_bytes) {
      throw InputError("{} is damaged: the data of '{}' is missing or has the wrong size", file.name(), name);
    }
    tensor.info.zip_header = member->second.header;
    table[name] = tensor.info;
  }
  return table;
}

/// Five pickles (a magic number, a version, facts about the system, the state dict, the storages' keys), then for each
/// key an element count and the elements.
TensorTable read_legacy_form(const Bytes& file) {
  Index at = 0;
  for (int skipped = 0; skipped < 3; ++skipped) at = Pickle(file, {at, file.size()}, is_allowed).end();
  const StateDict state(file, {at, file.size()});
  const auto tensors = state.tensors();
  std::map<std::string, Index> sizes;
  for (const auto& [name, tensor] : tensors) {
    if (sizes.emplace(tensor.storage, tensor.storage_bytes).first->second != tensor.storage_bytes) {
      throw InputError("{} is damaged: a storage has two sizes", file.name());
    }
  }

  const Pickle keys(file, {state.end(), file.size()}, is_allowed);
  const Value& list = keys.root(Kind::sequence);
  std::map<std::string, Index> offsets;
  at = keys.end();
  for (std::size_t i = 0; i < list.parts.size() && at <= file.size(); ++i) {
    const std::string& key = keys.part(list, i, Kind::text).text;
    if (!sizes.contains(key)) throw InputError("{} is damaged: it lists a storage that no tensor uses", file.name());
    offsets[key] = at + 8;
    at += 8 + sizes[key];
  }
  if (at != file.size() || offsets.size() != sizes.size()) {
    throw InputError("{} is {}: its storages do not end where it does", file.name(),
                     at > file.size() ? "cut short" : "damaged");
  }
  TensorTable table;
  for (const auto& [name, tensor] : tensors) (table[name] = tensor.info).offset += offsets[tensor.storage];
  return table;
}

}  // namespace

TensorTable read_pytorch_header(const Bytes& file) {
  const std::string start = file.read_string(0, 32);
  if (start.starts_with("PK\x03\x04")) return read_zip_form(file);
  if (start.contains(kLegacyMagic)) return read_legacy_form(file);
  throw InputError("{} is not a file that torch.save wrote", file.name());
}

}  // namespace gptq
