#pragma once

#include "storage/corpus/corpus.h"

namespace gptq {

/// For testing, C4 has only its validation set.
enum class Split : std::uint8_t { train, test };

/// "c4", "wikitext2" or "ptb".
bool is_data_set(const std::string& name);

/// Opens a data set, which is downloaded once and cached. Of C4 only the start of the first shard is fetched, long
/// enough to choose `tokens` from. The result depends on `tokens` alone, not on how much the cache holds.
Corpus open_data_set(const std::string& name, Split split, Index tokens);

}  // namespace gptq
