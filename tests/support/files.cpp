#include "tests/support/files.h"

#include <zlib.h>

#include <cstdlib>
#include <random>
#include <thread>

#include "bench/random_model.h"
#include "kernels/core/host_math.h"
#include "storage/corpus/tokenizer_files.h"
#include "storage/tensors/safetensors.h"

namespace gptq::test {
namespace {

Config changed(OrderedJson values, const OrderedJson& changes) {
  values.update({{"num_hidden_layers", 3},
                 {"hidden_size", 64},
                 {"vocab_size", 512},
                 {"num_attention_heads", 4},
                 {"dtype", "bfloat16"}});
  values.merge_patch(changes);
  return {values, "config.json"};
}

}  // namespace

InFolder::InFolder() {
  std::string pattern = fs::temp_directory_path() / "gptq-dist-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot make {}", pattern);
  folder_ = pattern;
}

InFolder::~InFolder() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

fs::path InFolder::write(const std::string& name, std::string_view contents) const {
  fs::create_directories(at(name).parent_path());
  write_file(at(name), contents);
  return at(name);
}

ScopedVariable::ScopedVariable(std::string name, const std::string& value) : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  setenv(name_.c_str(), value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_.c_str(), before_->c_str(), 1) : unsetenv(name_.c_str());
}

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was refused";
  return "";
}

Config tiny_llama(const OrderedJson& changes) {
  return changed({{"model_type", "llama"},
                  {"intermediate_size", 192},
                  {"num_key_value_heads", 2},
                  {"max_position_embeddings", 256}},
                 changes);
}

Config tiny_falcon(const OrderedJson& changes) {
  return changed({{"model_type", "falcon"}}, changes);
}

void write_model(const Config& config, const fs::path& folder, unsigned seed) {
  write_random_model(config, folder, seed);
  write_file(folder / "tokenizer.json", read_file(fixtures() / "tokenizers/smollm/tokenizer.json"));
}

void overwrite_tensor(const fs::path& folder, const std::string& name, std::vector<float> values) {
  const File file = File::open_for_writing(folder / "model.safetensors");
  const TensorInfo tensor = read_safetensors_header(file).at(name);
  const HostMatrix stored = host_matrix(tensor.type().value(), 1, std::ssize(values));
  convert(view_of(values), stored);
  file.write(tensor.offset, stored.span());
}

Samples random_samples(const std::vector<Index>& lengths, int vocabulary) {
  std::mt19937 random(lengths.size());
  Samples samples;
  for (const Index length : lengths) {
    std::ranges::generate(samples.emplace_back(length), [&] { return static_cast<Token>(random() % vocabulary); });
  }
  return samples;
}

std::string as_json_lines(const Samples& samples) {
  std::string lines;
  for (const Tokens& sample : samples) lines += Json{{"input_ids", sample}}.dump() + '\n';
  return lines;
}

Tokenizer tokenizer_named(const std::string& fixture) {
  return read_tokenizer(*open_model(fixtures() / "tokenizers" / fixture, ""));
}

std::string some_text(Index bytes) {
  const std::array words{"the",   "layer",  "weights", "streamed", "naïve", "one",
                         "stage", "量子化", "1234",    "time,",    "them!"};
  std::mt19937 random(bytes);
  std::string text;
  while (std::ssize(text) < bytes)
    text += fmt::format("{}{}", words[random() % words.size()], random() % 9 == 0 ? '\n' : ' ');
  return text + "end\n";
}

std::string gzipped(const std::string& text) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(text.data()));
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

bool eventually(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

void flip_byte(const fs::path& file, Index offset) {
  std::string contents = read_file(file);
  contents.at(offset) = static_cast<char>(contents[offset] ^ 0x10);
  write_file(file, contents);
}

}  // namespace gptq::test
