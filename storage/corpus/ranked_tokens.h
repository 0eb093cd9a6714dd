#pragma once

// tiktoken and tekken files list tokens by rank, in base64, and no merges: any two neighbours that make a token are
// joined, the lowest rank first.

#include "model/description/json.h"
#include "model/description/tokens.h"
#include "storage/io/file.h"

namespace gptq {

/// The `model` of a byte-level tokenizer.json for a tiktoken file, which has a token and its rank on each line.
Json bpe_of_tiktoken(const fs::path& path);

/// Whether a file starts like one, since Llama 3 gives it the name of a SentencePiece model.
bool is_tiktoken(const fs::path& path);

/// The same for a tekken.json, whose ids start after those of its special tokens.
Json bpe_of_tekken(const Json& tekken);
/// Those special tokens, by id.
std::vector<std::string> specials_of_tekken(const Json& tekken);

}  // namespace gptq
