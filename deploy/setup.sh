#!/usr/bin/env bash
# Installs the Debian 12 packages that are missing, and builds build/gptq-dist.
# Usage: deploy/setup.sh [--tests] [CMAKE OPTIONS...]
# It needs GCC 16 and CMake 4.4, and builds the CUDA back end if the CUDA Toolkit is there. It installs none of these.
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/packages.sh

compiler=${CXX:-c++}
for option in "$@"; do
  [[ $option != -DCMAKE_CXX_COMPILER=* ]] || compiler=${option#*=}
done

too_old=
# require NAME LEAST FOUND
require() {
  [[ -n $3 ]] && printf '%s\n' "$2" "$3" | sort --check=quiet --version-sort && return
  echo "error: $1 $2 or later is needed, and ${3:-none} was found." >&2
  too_old=1
}
require GCC 16 "$($compiler -dumpfullversion 2>/dev/null)"
require CMake 4.4 "$(cmake --version 2>/dev/null | awk 'NR == 1 { print $3 }')"
if [[ -n $too_old ]]; then
  echo "'deploy/conda-install.sh FOLDER' brings its own tools and needs no root: see docs/install.md." \
    "If GCC 16 is here under another name, give that in CXX." >&2
  exit 1
fi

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
