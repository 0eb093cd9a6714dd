#include "storage/tensors/tensor_store.h"

#include <future>
#include <set>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"
#include "model/description/json.h"
#include "storage/io/digest.h"
#include "storage/tensors/pytorch.h"
#include "storage/tensors/safetensors.h"
#include "storage/tensors/zip.h"

namespace gptq {
namespace {

constexpr Index kReadWhole = 2 * kGiB;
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
  for (const std::string single : {"model.safetensors", "pytorch_model.bin"}) {
    if (files.has(single)) return {single};
    if (files.has(single + ".index.json")) return shards_in_index(files.path(single + ".index.json"));
  }
  throw InputError("{} has no weights: no model.safetensors or pytorch_model.bin, and no index of shards",
                   files.name());
}

TensorTable read_header(ModelFiles& files, const std::string& shard) {
  const auto file = files.peek(shard);
  if (file->size() < 1024 && file->read_string(0, file->size()).starts_with("version https://git-lfs")) {
    throw InputError("{} is a Git LFS pointer, not the weights. Run 'git lfs pull'.", file->name());
  }
  TensorTable tensors = shard.ends_with(".safetensors") ? read_safetensors_header(*file) : read_pytorch_header(*file);
  for (auto& [name, tensor] : tensors) tensor.file = shard;
  return tensors;
}

}  // namespace

TensorStore::TensorStore(ModelFiles& files) : files_(files), shards_(find_shards(files)) {
  constexpr Index kTogether = 8;  // a header on the hub is several round trips away
  for (const Range group : pieces_of({0, std::ssize(shards_)}, kTogether)) {
    std::vector<std::future<TensorTable>> headers;
    for (Index i = group.begin; i < group.end; ++i)
      headers.push_back(std::async(std::launch::async, read_header, std::ref(files), shards_[i]));
    for (auto& header : headers) {
      TensorTable tensors = header.get();
      table_.merge(tensors);
      if (tensors.empty()) continue;
      const auto& [name, twin] = *tensors.begin();
      throw InputError("{}: tensor '{}' is in both {} and {}", files.name(), name, table_[name].file, twin.file);
    }
  }
}

void TensorStore::rename(const std::function<std::string(const std::string&)>& rename) {
  TensorTable renamed;
  for (auto& [name, tensor] : table_) {
    const std::string wanted = rename(name);
    if (!wanted.empty() && !renamed.emplace(wanted, std::move(tensor)).second)
      throw InputError("{}: tensor '{}' is there under two names", files_.name(), wanted);
  }
  table_ = std::move(renamed);
}

TensorInfo TensorStore::take(const std::string& name) {
  TensorInfo tensor = info(name);
  table_.erase(name);
  return tensor;
}

void TensorStore::add_encoded(const std::string& name, DType type, const Encoding& encoding) {
  TensorInfo tensor = TensorInfo::of(type, encoding.shape());
  tensor.file = encoding.codes.file;
  tensor.encoding = std::make_shared<Encoding>(encoding);
  table_[name] = tensor;
}

const TensorInfo& TensorStore::info(const std::string& name) const {
  if (!has(name)) throw InputError("{}: tensor '{}' is missing, but config.json implies it", files_.name(), name);
  return table_.at(name);
}

std::shared_ptr<const std::string> TensorStore::reordered(const std::string& name, const TensorInfo& tensor,
                                                          const File& file, Index start) const {
  const std::scoped_lock lock(reordering_);
  const std::string key = name + tensor.dtype;  // the parts of an encoded tensor have one name
  if (!last_reordered_ || last_reordered_name_ != key) {
    last_reordered_.reset();
    last_reordered_ = std::make_shared<std::string>(
        in_row_major_order(tensor, file.read_string(start, stored_extent(tensor).value())));
    last_reordered_name_ = key;
  }
  return last_reordered_;
}

void TensorStore::read_bytes(const std::string& name, Index offset, std::span<std::byte> target) const {
  if (info(name).encoding) return read_decoded(name, offset, target);
  read_stored(name, info(name), offset, target);
}

void TensorStore::read_decoded(const std::string& name, Index offset, std::span<std::byte> target) const {
  const TensorInfo& tensor = info(name);
  const DType type = tensor.type().value();
  const Index row_bytes = tensor.shape.back() * size_of(type);
  const Index end = offset + std::ssize(target);
  for (const Range rows : pieces_of({offset / row_bytes, ceil_div(end, row_bytes)}, ceil_div(kPiece, row_bytes))) {
    const HostMatrix decoded = host_matrix(type, rows.size(), tensor.shape.back());
    tensor.encoding->decode(std::bind_front(&TensorStore::read_stored, this, name), rows.begin, decoded);
    if (!all_finite(decoded)) throw InputError("{}: tensor '{}' holds a NaN or an infinity", files_.name(), name);
    const Range wanted{std::max(offset, rows.begin * row_bytes), std::min(end, rows.end * row_bytes)};
    std::ranges::copy(decoded.span().subspan(wanted.begin - rows.begin * row_bytes, wanted.size()),
                      target.begin() + (wanted.begin - offset));
  }
}

void TensorStore::read_stored(const std::string& name, const TensorInfo& tensor, Index offset,
                              std::span<std::byte> target) const {
  const File file = File::open(files_.path(tensor.file));
  const Index start = tensor.offset + (tensor.zip_header ? zip_data_offset(file, *tensor.zip_header) : 0);
  const auto ordered = tensor.strides.empty() ? nullptr : reordered(name, tensor, file, start);
  for (const Range piece : pieces_of({0, std::ssize(target)}, kPiece)) {
    const auto bytes = target.subspan(piece.begin, piece.size());
    if (ordered)
      std::ranges::copy(bytes_of(*ordered).subspan(offset + piece.begin, piece.size()), bytes.begin());
    else
      file.read(start + offset + piece.begin, bytes);
    if (!is_float(tensor.type())) continue;
    const Index count = piece.size() / size_of(tensor.type().value());
    if (!all_finite({bytes.data(), tensor.type().value(), 1, count, count})) {
      throw InputError("{}: tensor '{}' holds a NaN or an infinity", file.name(), name);
    }
  }
  files_.path(tensor.file);  // throws if it has changed meanwhile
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

void TensorStore::add_to(Digest& digest, const std::string& name) const {
  const auto add_stored = [&](const TensorInfo& tensor) {
    const HostMatrix buffer = host_matrix(DType::u8, 1, std::min(kPiece, tensor.bytes));
    for (const Range piece : pieces_of({0, tensor.bytes}, kPiece)) {
      read_stored(name, tensor, piece.begin, buffer.span().first(piece.size()));
      digest.add(buffer.span().first(piece.size()));
    }
  };
  const Encoding* encoding = info(name).encoding.get();
  if (encoding == nullptr) return add_stored(info(name));
  add_stored(encoding->codes);
  add_stored(encoding->scales);
  if (encoding->zero_points) add_stored(*encoding->zero_points);
}

bool TensorStore::is_only_sampled() const {
  return bytes_in(table_) > kReadWhole && !files_.content_id(shards_.front());
}

std::string TensorStore::fingerprint() const {
  constexpr Index kSamples = 8;
  constexpr Index kSampleBytes = 4096;
  const Index total = bytes_in(table_);

  std::map<std::string, std::optional<std::string>> content_ids;
  for (const std::string& shard : shards_)
    content_ids[shard] = total > kReadWhole ? files_.content_id(shard) : std::nullopt;

  Digest digest;
  for (const auto& [name, tensor] : table_) {
    digest.add(fmt::format("{} {} {}", name, tensor.dtype, fmt::join(tensor.shape, "x")));
    if (total <= kReadWhole) {
      add_to(digest, name);
    } else if (const auto& id = content_ids[tensor.file]) {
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
  static const std::set<std::string> endings{".safetensors", ".bin",    ".pt",       ".pth", ".ckpt",
                                             ".h5",          ".gguf",   ".onnx",     ".ot",  ".msgpack",
                                             ".npz",         ".tflite", ".onnx_data"};
  return endings.contains(lower_case(fs::path(file).extension())) || file.ends_with(".index.json");
}

}  // namespace gptq
