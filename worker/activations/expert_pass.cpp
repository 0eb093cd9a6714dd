#include "worker/activations/expert_pass.h"

namespace gptq {

ExpertPass::ExpertPass(Backend& backend, const Routing::Route& route, std::span<const Range> chunks,
                       std::function<DeviceView()> next_chunk)
    : backend_(backend), chunks_(chunks), route_(route), next_chunk_(std::move(next_chunk)) {
  std::vector<std::int32_t> rows;
  auto chunk = chunks_.begin();
  for (const std::int32_t token : route.tokens) {
    while (token >= chunk->end) ++chunk;
    rows.push_back(static_cast<std::int32_t>(token - chunk->begin));
  }
  // The buffers have room for all tokens, so that the memory needed does not depend on the routing.
  const Index most = chunks_.empty() ? 0 : chunks_.back().end;
  rows_ = backend.allocate(DType::i32, 1, most);
  shares_ = backend.allocate(DType::f32, 1, most);
  backend.upload(view_of(rows), rows_.reshaped(1, std::ssize(rows)));
  backend.upload(view_of(route.shares), shares_.reshaped(1, std::ssize(rows)));
}

template <class Visit>
void ExpertPass::advance(Index count, Visit visit) {
  const auto tokens = route_.tokens.begin();
  for (const Index start = done_; done_ < start + count;) {
    for (; visited_ == 0 || tokens[done_] >= chunks_[visited_ - 1].end; ++visited_) chunk_ = next_chunk_();
    const Index end = std::lower_bound(tokens + done_, tokens + start + count, chunks_[visited_ - 1].end) - tokens;
    visit(Range{done_, end}, Range{done_ - start, end - start});
    done_ = end;
  }
}

void ExpertPass::gather(DeviceView batch) {
  advance(batch.rows, [&](Range tokens, Range rows) {
    backend_.gather_rows(chunk_, rows_.col_block(tokens), batch.row_block(rows));
  });
}

void ExpertPass::add(DeviceView batch) {
  advance(batch.rows, [&](Range tokens, Range rows) {
    backend_.add_rows(batch.row_block(rows), rows_.col_block(tokens), shares_.col_block(tokens), chunk_);
  });
}

}  // namespace gptq
