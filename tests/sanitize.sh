#!/usr/bin/env bash
# Builds with sanitizers and runs the tests: under ASan, those on the GPU emulator too, if the CUDA Toolkit is there.
# Usage: tests/sanitize.sh address|thread [CTEST OPTIONS...]
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/packages.sh
install_packages "${build_packages[@]}" "${test_packages[@]}"

# These tests bound the resident set, to which a sanitizer adds, or look at which libraries are linked.
choice=(--exclude-regex '^Memory\.|^Program\.')
case ${1:-} in
  address) flags="-fsanitize=address,undefined -fno-sanitize-recover=all" cuda=ON ;;
  thread)
    flags=-fsanitize=thread cuda=OFF
    choice=(--tests-regex 'HubClient|Resume\.|Output\.|NeedsNoFlag|AnyNumberOfRanks|Generate\.Streams|Eval\.ALong')
    ;;
  *) echo "Usage: $0 address|thread" >&2 && exit 2 ;;
esac
cmake -S . -B "build/$1" -G Ninja -DGPTQ_TESTS=ON -DGPTQ_CUDA="$cuda" -DCMAKE_CUDA_ARCHITECTURES=90-virtual \
  -DGPTQ_STATIC_LIBSTDCXX=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -g1 $flags"
cmake --build "build/$1" --parallel "$(nproc)"
# Open MPI leaks in plug-ins that are unloaded before they can be named. The emulator switches stacks, and one test
# preloads a library.
export ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:verify_asan_link_order=0
export TSAN_OPTIONS=halt_on_error=1:ignore_noninstrumented_modules=1
ctest --test-dir "build/$1" --parallel "$(nproc)" --output-on-failure --no-tests=error "${choice[@]}" "${@:2}"
