#pragma once

#include "coordinator/plan/plan.h"
#include "storage/corpus/protocols.h"
#include "storage/io/digest.h"
#include "storage/io/model_files.h"

namespace gptq {

/// All the windows that `eval` scores under one protocol, in rounds that each go through the layers together. So memory
/// follows a round and not the text: the further ones wait on the disk.
class TestWindows {
 public:
  /// Reads the whole text, so that a fault in it shows before any work.
  TestWindows(const EvalOptions& options, Protocol protocol, ModelFiles& files, TokenLimits limits,
              const Resources& resources);

  /// The protocol, the text and the windows, as in the result.
  [[nodiscard]] const OrderedJson& facts() const { return facts_; }
  /// The number of tokens in each round.
  [[nodiscard]] const std::vector<Index>& tokens() const { return tokens_; }
  [[nodiscard]] Windows round(std::size_t number) const;

 private:
  void cut_text(const EvalOptions& options, Protocol protocol, Corpus& corpus, const Tokenizer& tokenizer);
  void cut_chats(const EvalOptions& options, Index length, Corpus& corpus, ModelFiles& files);
  void add(Tokens window, Index skipped);

  const Resources& resources_;
  Index vocabulary_;
  OrderedJson facts_;
  Digest digest_;
  Index count_ = 0;
  Index scored_ = 0;
  Index longest_ = 0;
  std::vector<Index> tokens_;
  Windows last_round_;
  std::optional<File> earlier_rounds_;
  std::vector<Index> offsets_{0};
};

void to_json(OrderedJson& json, const Windows& windows);
void from_json(const OrderedJson& json, Windows& windows);

}  // namespace gptq
