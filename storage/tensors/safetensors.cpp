#include "storage/tensors/safetensors.h"

#include "kernels/core/error.h"
#include "model/description/json.h"

namespace gptq {
namespace {

constexpr Index kLengthBytes = 8;
constexpr Index kLargestHeader = 100'000'000;

TensorInfo read_entry(const Bytes& file, const std::string& name, const Json& entry, Index data_start) {
  const auto whole_numbers = [&](const char* key) {
    const Json& list = entry.at(key);
    const auto fits = [](const Json& value) { return value.is_number_unsigned() && value < Index{1} << 56; };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), fits)) {
      throw InputError("{}: tensor '{}' has an impossible {}", file.name(), name, key);
    }
    return list.get<Shape>();
  };
  TensorInfo tensor{entry.at("dtype"), whole_numbers("shape")};
  const Shape offsets = whole_numbers("data_offsets");
  const auto bytes = tensor_bytes(tensor.dtype, tensor.shape);
  if (!bytes || offsets.size() != 2 || offsets[1] - offsets[0] != *bytes) {
    throw InputError("{}: tensor '{}' of type {} and shape {} does not fit its offsets {}", file.name(), name,
                     tensor.dtype, tensor.shape, offsets);
  }
  tensor.bytes = *bytes;
  tensor.offset = data_start + offsets[0];
  return tensor;
}

void check_coverage(const Bytes& file, const TensorTable& tensors, Index data_start) {
  std::vector<std::pair<Index, Index>> spans;
  for (const auto& [name, tensor] : tensors) spans.emplace_back(tensor.offset, tensor.bytes);
  std::ranges::sort(spans);
  Index end = data_start;
  for (const auto& [offset, bytes] : spans) {
    if (offset != end)
      throw InputError("{} is damaged: its tensors overlap or leave a gap at byte {}", file.name(), end);
    end += bytes;
  }
  if (end != file.size()) {
    throw InputError("{} is {}: it has {} bytes, but its header describes {}", file.name(),
                     end > file.size() ? "cut short" : "damaged", file.size(), end);
  }
}

}  // namespace

TensorTable read_safetensors_header(const Bytes& file) {
  const Index length = little_endian(file.read_string(0, kLengthBytes));
  if (length < 2 || length > kLargestHeader) throw InputError("{} is not a safetensors file", file.name());

  const Json header = parse_json(file.read_string(kLengthBytes, length), file.name());
  TensorTable tensors;
  try {
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") tensors[name] = read_entry(file, name, entry, kLengthBytes + length);
    }
  } catch (const Json::exception& error) {
    throw InputError("{} has a damaged header: {:.200}", file.name(), error.what());
  }
  check_coverage(file, tensors, kLengthBytes + length);
  return tensors;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, TensorTable tensors)
    : file_(File::create(path)), tensors_(std::move(tensors)) {
  // The widest elements first, so that every tensor is aligned for readers that map the file.
  std::vector<TensorTable::value_type*> order;
  for (auto& entry : tensors_) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(), [](auto* entry) { return tensor_bytes(entry->second.dtype, {}); });

  Json header{{"__metadata__", {{"format", "pt"}}}};
  Index end = 0;
  for (auto* entry : order) {
    auto& [name, tensor] = *entry;
    tensor.offset = end;
    end += tensor.bytes;
    header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {tensor.offset, end}}};
  }
  std::string text = header.dump();
  const Index length = round_up(std::ssize(text), kLengthBytes);
  text.resize(length, ' ');
  file_.write(0, std::as_bytes(std::span(&length, 1)));
  file_.write(kLengthBytes, bytes_of(text));
  for (auto* entry : order) entry->second.offset += kLengthBytes + length;
}

void SafetensorsWriter::write(const std::string& name, Index offset, std::span<const std::byte> bytes) const {
  const TensorInfo& tensor = tensors_.at(name);
  if (offset + std::ssize(bytes) > tensor.bytes) throw Error("more was written to '{}' than it holds", name);
  file_.write(tensor.offset + offset, bytes);
}

}  // namespace gptq
