#include "storage/corpus/ranked_tokens.h"

#include <charconv>
#include <ranges>
#include <unordered_map>

#include "kernels/core/error.h"
#include "model/tokenizer/base64.h"
#include "model/tokenizer/unicode.h"
#include "storage/corpus/lines.h"

namespace gptq {
namespace {

/// The bytes of each token, with its id.
using Ranks = std::unordered_map<std::string, Token>;

std::string token_bytes(std::string_view text) {
  constexpr std::size_t kLongest = 4096;
  std::string bytes = text.size() > kLongest ? "" : from_base64(text);
  if (bytes.empty()) throw InputError("the tokenizer's '{:.40}' is not a token in base64", text);
  return bytes;
}

std::string spelled(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += visible_bytes()[static_cast<unsigned char>(byte)];
  return text;
}

Json bpe_of(const Ranks& ranks) {
  Json model{{"type", "BPE"}, {"ignore_merges", true}, {"vocab", Json::object()}, {"merges", Json::array()}};
  std::vector<std::tuple<Token, Token, std::string_view, std::size_t>> merges;
  for (const auto& [bytes, id] : ranks) {
    model["vocab"][spelled(bytes)] = static_cast<std::uint32_t>(id);
    for (std::size_t cut = 1; cut < bytes.size(); ++cut) {
      const auto left = ranks.find(bytes.substr(0, cut));
      if (left != ranks.end() && ranks.contains(bytes.substr(cut))) merges.emplace_back(id, left->second, bytes, cut);
    }
  }
  std::ranges::sort(merges);
  for (const auto& [id, left, bytes, cut] : merges)
    model["merges"].push_back(Json::array({spelled(bytes.substr(0, cut)), spelled(bytes.substr(cut))}));
  return model;
}

}  // namespace

bool is_tiktoken(const fs::path& path) {
  const File file = File::open(path);
  return file.read_string(0, std::min<Index>(file.size(), 16)).contains("== 0");
}

Json bpe_of_tiktoken(const fs::path& path) {
  Ranks ranks;
  Lines lines(path);
  for (std::string_view line = lines.next(); !line.empty(); line = lines.next()) {
    if (line == "\n") continue;
    const std::string_view token = line.substr(0, line.find(' '));
    const std::string_view number = line.substr(std::min(token.size() + 1, line.size()));
    Token rank = -1;
    std::from_chars(number.begin(), number.end(), rank);
    if (rank < 0) throw InputError("{}: the line must have a token in base64 and its rank", lines.place());
    ranks[token_bytes(token)] = rank;
  }
  return bpe_of(ranks);
}

Json bpe_of_tekken(const Json& tekken) {
  const Token first = token_id(tekken.at("config").at("default_num_special_tokens"));
  const Token end = token_id(tekken.at("config").at("default_vocab_size"));
  Ranks ranks;
  for (const Json& entry : tekken.at("vocab")) {
    if (const Token rank = token_id(entry.at("rank")); rank < end - first)
      ranks[token_bytes(entry.at("token_bytes").get<std::string>())] = first + rank;
  }
  return bpe_of(ranks);
}

std::vector<std::string> specials_of_tekken(const Json& tekken) {
  const Json listed = tekken.value("special_tokens", Json());
  if (listed.is_null()) {  // the first files leave them to be understood
    return {"<unk>",
            "<s>",
            "</s>",
            "[INST]",
            "[/INST]",
            "[AVAILABLE_TOOLS]",
            "[/AVAILABLE_TOOLS]",
            "[TOOL_RESULTS]",
            "[/TOOL_RESULTS]",
            "[TOOL_CALLS]",
            "[IMG]",
            "<pad>",
            "[IMG_BREAK]",
            "[IMG_END]",
            "[PREFIX]",
            "[MIDDLE]",
            "[SUFFIX]",
            "[SYSTEM_PROMPT]",
            "[/SYSTEM_PROMPT]",
            "[TOOL_CONTENT]"};
  }
  std::vector<std::string> specials;
  for (const Json& entry : listed) specials.push_back(entry.at("token_str"));
  return specials;
}

}  // namespace gptq
