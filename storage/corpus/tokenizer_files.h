#pragma once

#include "model/chat/chat_template.h"
#include "model/tokenizer/tokenizer.h"
#include "model/tokenizer/vocabulary.h"
#include "storage/io/model_files.h"

namespace gptq {

/// From tokenizer.json, or else vocab.json with merges.txt, or else a SentencePiece model.
Tokenizer read_tokenizer(ModelFiles& files);
Vocabulary read_vocabulary(ModelFiles& files);

/// The tokens with which a model ends a text: from generation_config.json, or else config.json.
Tokens read_ending_tokens(ModelFiles& files);

/// Empty if the model has none.
std::string chat_template_text(ModelFiles& files);

/// Throws an InputError if the model has none, or one that cannot be followed.
ChatTemplate read_chat_template(ModelFiles& files);

}  // namespace gptq
