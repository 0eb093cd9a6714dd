#pragma once

#include "storage/corpus/corpus.h"

namespace gptq {

enum class C4Split : std::uint8_t { train, validation };

/// The start of the first shard of English C4, long enough to choose `tokens` from. No more than that is downloaded,
/// and it is cached. The result depends on `tokens` alone, not on how much the cache holds.
Corpus open_c4(C4Split split, Index tokens);

}  // namespace gptq
