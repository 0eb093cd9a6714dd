pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

add_library(gptq_model STATIC
  architecture.cpp attention.cpp config.cpp equalization.cpp float16_range.cpp forward.cpp json.cpp model_form.cpp positions.cpp
  rotation.cpp routing.cpp stages.cpp suggestion.cpp
  chat/chat_template.cpp chat/expression.cpp chat/values.cpp
  families/bloom.cpp families/falcon.cpp families/families.cpp families/gemma.cpp families/gpt2.cpp families/gpt_neox.cpp families/llama.cpp
  families/mistral.cpp families/opt.cpp families/phi3.cpp families/qwen.cpp families/registry.cpp families/smollm3.cpp families/t5.cpp
  tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/normalizer.cpp tokenizer/pattern.cpp
  tokenizer/pre_tokenizer.cpp tokenizer/tokenizer.cpp tokenizer/unicode.cpp tokenizer/unigram.cpp
  tokenizer/vocabulary.cpp)
target_compile_definitions(gptq_model PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(gptq_model
  PUBLIC gptq_kernels nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
