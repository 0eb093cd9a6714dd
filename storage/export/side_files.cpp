#include "storage/export/side_files.h"

#include <spdlog/spdlog.h>

#include <ranges>
#include <regex>

#include "kernels/core/error.h"
#include "storage/io/digest.h"
#include "storage/tensors/tensor_store.h"

namespace gptq {
namespace {

bool is_vocabulary(const std::string& file) {
  static const std::regex pattern(
      R"((tokenizer|vocab|added_tokens|tekken)\.json|(vocab|merges)\.txt|(tokenizer|spiece|tiktoken|sentencepiece\.bpe))"
      R"(\.model(\.v\d+)?|[\w-]+\.tiktoken)");
  return std::regex_match(file, pattern);
}

bool belongs_to_model(const std::string& file) {
  static const std::regex pattern(
      // The tokenizer's settings, chat templates, and how to generate or to prepare images
      R"((tokenizer_config|special_tokens_map|chat_template|generation_config|(video_)?(pre)?processor_config)\.json|)"
      R"(chat_template\.jinja|additional_chat_templates/[^/]+\.jinja|)"
      // Code that a config's auto_map names
      R"((modell?ing|configuration|tokenization|(image_)?processing)_\w+\.py|)"
      // The layers that sentence-transformers or a reward model adds
      R"((modules|config_sentence_transformers|sentence_bert_config)\.json|value_head\.(safetensors|bin)|)"
      R"(\d+_\w+/(\w*config\.json|model\.safetensors|pytorch_model\.bin)|)"
      // The card, and the terms that bind a derived model too
      R"(README\.md|([\w-]+[_-])?(LICEN[CS]E|NOTICE|COPYING|USE_POLICY)([_-][\w-]+)?(\.(md|txt|pdf|rst))?)",
      std::regex::icase);
  return is_vocabulary(file) || std::regex_match(file, pattern);
}

std::string digest_of_all(ModelFiles& files, bool (*is_wanted)(const std::string&)) {
  Digest digest;
  for (const std::string& file : side_files(files) | std::views::filter(is_wanted))
    digest.add(file).add(digest_of_file(files.path(file)));
  return digest.hex();
}

void copy_without_paths(const fs::path& from, const fs::path& to) {
  if (from.filename() == "tokenizer_config.json") {
    try {
      auto settings = parse_json<OrderedJson>(read_file(from), from.string());
      if (drop_local_paths(settings)) return write_file(to, settings.dump(2) + '\n');
    } catch (const InputError&) {  // Ignored: a job that needs the file has refused it long before
    }
  }
  const File source = File::open(from);
  const File target = File::create(to);
  for (const Range piece : pieces_of({0, source.size()}, kMiB))
    target.write(piece.begin, bytes_of(source.read_string(piece.begin, piece.size())));
}

void log_left_out(const ModelFiles& files, const std::vector<std::string>& copied) {
  std::set<std::string> names;
  for (const std::string& file : files.list()) {
    if (std::ranges::binary_search(copied, file) || file == "config.json") continue;
    if (file.contains('/')) {
      names.insert(file.substr(0, file.find('/') + 1));
    } else if (!file.starts_with('.') && !(is_weight_file(file) && file.contains("model"))) {
      names.insert(file);
    }
  }
  if (!names.empty()) spdlog::info("Not copied from the source model: {}", fmt::join(names, ", "));
}

}  // namespace

std::vector<std::string> side_files(const ModelFiles& files) {
  constexpr std::size_t kLongestName = 255;  // std::regex recurses once for each letter
  return std::ranges::to<std::vector>(files.list() | std::views::filter([](const std::string& file) {
                                        return file.size() <= kLongestName && belongs_to_model(file);
                                      }));
}

std::string digest_of_side_files(ModelFiles& files) {
  return digest_of_all(files, belongs_to_model);
}

std::string digest_of_vocabulary(ModelFiles& files) {
  return digest_of_all(files, is_vocabulary);
}

void copy_side_files(ModelFiles& files, const fs::path& target, const std::set<std::string>& taken) {
  const std::vector<std::string> copied = side_files(files);
  for (const std::string& file : copied) {
    const fs::path copy = target / (taken.contains(file) ? "source-" + file : file);
    fs::create_directories(copy.parent_path());
    copy_without_paths(files.path(file), copy);
    restrict_like(copy, files.path(file));
  }
  log_left_out(files, copied);
}

bool drop_local_paths(OrderedJson& config) {
  if (!config.is_object()) return false;
  std::size_t dropped = 0;
  for (const char* key :
       {"_name_or_path", "name_or_path", "tokenizer_file", "special_tokens_map_file", "vocab_file", "merges_file"}) {
    if (config.contains(key) && config[key].is_string()) dropped += config.erase(key);
  }
  for (OrderedJson& part : config) dropped += drop_local_paths(part) ? 1 : 0;
  return dropped > 0;
}

void restrict_like(const fs::path& target, const fs::path& source) {
  using enum fs::perms;
  const fs::perms allowed = fs::status(source).permissions();
  fs::perms denied = ~allowed & (group_write | others_write);
  if ((allowed & group_read) == none) denied |= group_all;
  if ((allowed & others_read) == none) denied |= others_all;
  // A folder that a group shares stays writable for it, even if the source is not.
  if (fs::is_directory(target) && (allowed & group_read) != none) denied &= ~group_write;
  if ((fs::status(target).permissions() & denied) == none) return;
  std::error_code unsupported;  // as on FAT, where the source has no permissions to keep either
  fs::permissions(target, denied, fs::perm_options::remove, unsupported);
}

}  // namespace gptq
