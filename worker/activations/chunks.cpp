#include "worker/activations/chunks.h"

namespace gptq {

void visit_first_tokens(const Chunk& chunk, DeviceView x, const std::function<void(DeviceView, float)>& visit) {
  Index row = 0;
  for (const Run run : chunk.runs) {
    visit({x.at(row), x.type, run.sequences, x.cols, run.length * x.stride}, static_cast<float>(run.length));
    row += run.tokens();
  }
}

std::vector<Chunk> make_chunks(const Samples& samples, const RowSharing& ranks, Index chunk_tokens) {
  // Dealt out by falling length, which evens the work and puts equal lengths side by side.
  std::vector<const Tokens*> order;
  for (const Tokens& sample : samples) order.push_back(&sample);
  std::ranges::stable_sort(order, std::greater(), &Tokens::size);

  std::vector<Chunk> chunks;
  for (std::size_t i = ranks.rank(); i < order.size(); i += ranks.size()) {
    const Index length = std::ssize(*order[i]);
    if (chunks.empty() || std::ssize(chunks.back().tokens) + length > chunk_tokens) chunks.emplace_back();
    Chunk& chunk = chunks.back();
    if (chunk.runs.empty() || chunk.runs.back().length != length) chunk.runs.push_back({0, length});
    ++chunk.runs.back().sequences;
    chunk.samples.push_back(order[i] - samples.data());
    chunk.tokens.insert(chunk.tokens.end(), order[i]->begin(), order[i]->end());
  }
  return chunks;
}

}  // namespace gptq
