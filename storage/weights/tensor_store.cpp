#include "storage/weights/tensor_store.h"

#include <set>

#include "kernels/error.h"
#include "kernels/host_math.h"
#include "model/json.h"
#include "storage/digest.h"
#include "storage/weights/safetensors.h"

namespace gptq {
namespace {

constexpr Index kPiece = kMiB;  // stays in the cache between reading and checking

std::vector<std::string> shards_in_index(const fs::path& index) {
  std::set<std::string> shards;
  try {
    const Json contents = parse_json(read_file(index), index.string());
    for (const Json& shard : contents.at("weight_map")) shards.insert(shard.get<std::string>());
  } catch (const Json::exception&) {
    throw InputError("{} has no 'weight_map' of tensor names to files", index);
  }
  return {shards.begin(), shards.end()};
}

std::vector<std::string> find_shards(ModelFiles& files) {
  for (const std::string single : {"model.safetensors"}) {
    if (files.has(single)) return {single};
    if (files.has(single + ".index.json")) return shards_in_index(files.path(single + ".index.json"));
  }
  throw InputError("{} has no weights: neither model.safetensors nor model.safetensors.index.json", files.name());
}

}  // namespace

TensorStore::TensorStore(ModelFiles& files) : files_(files), shards_(find_shards(files)) {
  for (const std::string& shard : shards_) {
    for (auto& [name, tensor] : read_safetensors_header(*files.peek(shard))) {
      tensor.file = shard;
      if (const auto [other, added] = table_.emplace(name, tensor); !added) {
        throw InputError("{}: tensor '{}' is in both {} and {}", files.name(), name, other->second.file, shard);
      }
    }
  }
}

const TensorInfo& TensorStore::info(const std::string& name) const {
  if (!has(name)) throw InputError("{}: tensor '{}' is missing, but config.json implies it", files_.name(), name);
  return table_.at(name);
}

void TensorStore::read_bytes(const std::string& name, Index offset, std::span<std::byte> target) const {
  const TensorInfo& tensor = info(name);
  const File file = File::open(files_.path(tensor.file));
  for (const Range piece : pieces_of({0, std::ssize(target)}, kPiece)) {
    const auto bytes = target.subspan(piece.begin, piece.size());
    file.read(tensor.offset + offset + piece.begin, bytes);
    if (!is_float(tensor.type())) continue;
    const Index count = piece.size() / size_of(*tensor.type());
    if (!all_finite({bytes.data(), *tensor.type(), 1, count, count})) {
      throw InputError("{}: tensor '{}' holds a NaN or an infinity", file.name(), name);
    }
  }
}

void TensorStore::read(const std::string& name, Index first, HostView target) const {
  const DType stored = info(name).type().value();
  if (stored == target.type) return read_bytes(name, first * size_of(stored), target.span());
  for (const Range piece : pieces_of({0, target.size()}, kPiece)) {
    const HostMatrix raw = host_matrix(stored, 1, piece.size());
    read_bytes(name, (first + piece.begin) * size_of(stored), raw.span());
    convert(raw, target.reshaped(1, target.size()).col_block(piece));
  }
}

void TensorStore::stream(const std::string& name, const Sink& sink) const {
  const HostMatrix buffer = host_matrix(DType::u8, 1, std::min(kPiece, info(name).bytes));
  for (const Range piece : pieces_of({0, info(name).bytes}, kPiece)) {
    read_bytes(name, piece.begin, buffer.span().first(piece.size()));
    sink(piece.begin, buffer.span().first(piece.size()));
  }
}

std::string TensorStore::fingerprint() const {
  constexpr Index kReadWhole = 2 * kGiB;
  constexpr Index kSamples = 8;
  constexpr Index kSampleBytes = 4096;
  Index total = 0;
  for (const auto& [name, tensor] : table_) total += tensor.bytes;

  Digest digest;
  for (const auto& [name, tensor] : table_) {
    digest.add(fmt::format("{} {} {}", name, tensor.dtype, fmt::join(tensor.shape, "x")));
    if (total <= kReadWhole) {
      stream(name, [&](Index /*offset*/, std::span<const std::byte> bytes) { digest.add(bytes); });
    } else if (const auto id = files_.content_id(tensor.file)) {
      digest.add(*id);
    } else {
      // Training and merging change a tensor all over, so a few places show it.
      for (Index sample = 0; sample < kSamples; ++sample) {
        const Range part = share_of(tensor.bytes, sample, kSamples, kSampleBytes);
        const HostMatrix bytes = host_matrix(DType::u8, 1, std::min(kSampleBytes, part.size()));
        read_bytes(name, part.begin, bytes.span());
        digest.add(bytes.span());
      }
    }
  }
  return digest.hex();
}

bool is_weight_file(const std::string& file) {
  static const std::set<std::string> endings{".safetensors", ".bin", ".pt",      ".pth", ".ckpt",   ".h5",       ".gguf",
                                             ".onnx",        ".ot",  ".msgpack", ".npz", ".tflite", ".onnx_data"};
  return endings.contains(lower_case(fs::path(file).extension())) || file.ends_with(".index.json");
}

}  // namespace gptq
