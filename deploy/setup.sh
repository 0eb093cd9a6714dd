#!/usr/bin/env bash
# Installs the Debian 12 packages that are missing, and builds build/gptq-dist.
# Usage: deploy/setup.sh [--tests] [CMAKE OPTIONS...]
# The CUDA back end is built if the CUDA Toolkit is installed. This script does not install it.
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/packages.sh

packages=("${build_packages[@]}")
options=()
if [[ ${1:-} == --tests ]]; then
  packages+=("${test_packages[@]}")
  options+=(-DGPTQ_TESTS=ON)
  shift
fi
install_packages "${packages[@]}"

[[ -e build/CMakeCache.txt ]] || options+=(-G Ninja)
cmake -S . -B build "${options[@]}" "$@"
cmake --build build --parallel "$(nproc)"
