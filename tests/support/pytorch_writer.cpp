#include "tests/support/pytorch_writer.h"

#include <fmt/format.h>

#include "model/description/json.h"
#include "storage/tensors/safetensors.h"

namespace gptq::test {
namespace {

std::string number(Index value, std::size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

std::string pickled(const std::string& text) {
  return 'X' + number(std::ssize(text), 4) + text;
}

std::string pickled(const Shape& numbers) {
  std::string tuple = "(";
  for (const Index value : numbers) tuple += 'J' + number(value, 4);
  return tuple + 't';
}

std::string pickled_tensor(const TensorInfo& tensor, const std::string& key) {
  const std::string storage = '(' + pickled("storage") + "ctorch\nBFloat16Storage\n" + pickled(key) + pickled("cpu") +
                              'J' + number(tensor.bytes / 2, 4) + "tQ";
  const Shape strides = tensor.shape.size() == 1 ? Shape{1} : Shape{tensor.shape[1], 1};
  return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + 'J' + number(0, 4) + pickled(tensor.shape) +
         pickled(strides) + "\x89}tR";
}

std::string zipped(const std::map<std::string, std::string>& members) {
  const std::string wide(4, '\xFF');
  const auto zeros = [](std::size_t count) { return std::string(count, '\0'); };
  std::string body;
  std::string directory;
  for (const auto& [name, contents] : members) {
    const std::string size = number(std::ssize(contents), 8);
    directory +=
        fmt::format("PK\x01\x02{0}{1}{1}{2}{3}{4}{1}{5}{6}{7}{8}{8}{9}", zeros(16), wide, number(std::ssize(name), 2),
                    number(28, 2), zeros(10), name, number(1, 2), number(24, 2), size, number(std::ssize(body), 8));
    body +=
        fmt::format("PK\x03\x04{}{}{}{}pad{}", zeros(22), number(std::ssize(name), 2), number(3, 2), name, contents);
  }
  return fmt::format("{0}{1}PK\x06\x06{2}{3}{4}PK\x06\x07{5}{6}{5}PK\x05\x06{7}{8}{8}{9}", body, directory, zeros(36),
                     number(std::ssize(directory), 8), number(std::ssize(body), 8), zeros(4),
                     number(std::ssize(body) + std::ssize(directory), 8), zeros(8), wide, zeros(2));
}

}  // namespace

void convert_to_pytorch_shards(const fs::path& folder, int shards) {
  const File source = File::open(folder / "model.safetensors");
  const TensorTable table = read_safetensors_header(source);
  Json index;
  auto entry = table.begin();
  for (int shard = 0; shard < shards; ++shard) {
    const std::string file = fmt::format("pytorch_model-{:05}-of-{:05}.bin", shard + 1, shards);
    std::map<std::string, std::string> members;
    std::string pickle = "\x80\x02}(";
    for (Index i = 0; i < share_of(std::ssize(table), shard, shards).size(); ++i, ++entry) {
      pickle += pickled(entry->first) + pickled_tensor(entry->second, std::to_string(i));
      members["archive/data/" + std::to_string(i)] = source.read_string(entry->second.offset, entry->second.bytes);
      index["weight_map"][entry->first] = file;
    }
    members["archive/data.pkl"] = pickle + "u.";
    write_file(folder / file, zipped(members));
  }
  write_file(folder / "pytorch_model.bin.index.json", index.dump());
  fs::remove(folder / "model.safetensors");
}

}  // namespace gptq::test
