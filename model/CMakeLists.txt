find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

add_library(gptq_model STATIC
  chat/chat_template.cpp chat/expression.cpp chat/values.cpp
  description/architecture.cpp description/config.cpp description/json.cpp description/positions.cpp
  description/quantization_layout.cpp description/stages.cpp description/suggestion.cpp
  families/early/bloom.cpp families/early/falcon.cpp families/early/gpt2.cpp families/early/gpt_neox.cpp
  families/early/opt.cpp families/early/t5.cpp
  families/deepseek.cpp families/families.cpp families/gemma.cpp families/gemma4.cpp families/granite.cpp
  families/llama.cpp families/mistral.cpp families/nemotron_h.cpp families/olmo.cpp families/phi3.cpp families/qwen.cpp
  families/qwen_hybrid.cpp families/registry.cpp families/smollm3.cpp families/wrappers.cpp
  forward/attention.cpp forward/float16_range.cpp forward/forward.cpp forward/hyper_connection.cpp
  forward/recurrent.cpp forward/routing.cpp
  tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/normalizer.cpp tokenizer/pattern.cpp
  tokenizer/pre_tokenizer.cpp tokenizer/tokenizer.cpp tokenizer/unicode.cpp tokenizer/unigram.cpp
  tokenizer/vocabulary.cpp
  transforms/equalization.cpp transforms/rotation.cpp)
target_compile_definitions(gptq_model PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(gptq_model
  PUBLIC gptq_kernels nlohmann_json::nlohmann_json
  PRIVATE OpenSSL::Crypto PkgConfig::PCRE2 PkgConfig::UTF8PROC)
