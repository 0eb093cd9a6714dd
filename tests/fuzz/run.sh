#!/usr/bin/env bash
# Fuzzes the readers of PyTorch files, safetensors and tokenizer.json with libFuzzer, under ASan and UBSan.
# Usage: tests/fuzz/run.sh [SECONDS for each reader]. Needs Debian's clang-22 and libclang-rt-22-dev.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=build/fuzz
mkdir -p $work/{pytorch,safetensors,tokenizer}
# shellcheck disable=SC2046
clang++-22 -std=c++23 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -I. -DPCRE2_CODE_UNIT_WIDTH=8 \
  tests/fuzz/readers.cpp kernels/core/activity.cpp model/description/json.cpp model/tokenizer/*.cpp storage/io/file.cpp \
  storage/tensors/{pickle,pytorch,safetensors,tensor_info,zip}.cpp \
  $(pkg-config --libs fmt libcrypto libpcre2-8 libutf8proc zlib) -o $work/fuzzer

cp tests/fixtures/pytorch/*.bin $work/pytorch
cp tests/fixtures/pytorch/expected.safetensors $work/safetensors
cp --backup=numbered tests/fixtures/tokenizers/*/tokenizer.json $work/tokenizer
for reader in pytorch safetensors tokenizer; do
  $work/fuzzer -max_total_time="${1:-60}" -timeout=10 -print_final_stats=1 -artifact_prefix=$work/ $work/$reader
done
