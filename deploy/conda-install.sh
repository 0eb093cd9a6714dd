#!/usr/bin/env bash
# Makes a conda environment in FOLDER, unless it is there, and builds and installs gptq-dist in it. Needs no root.
# Usage: deploy/conda-install.sh FOLDER [CMAKE OPTIONS...]
set -euo pipefail
prefix=$(realpath -m "${1:?Usage: $0 FOLDER [CMAKE OPTIONS...]}")
shift
cd "$(dirname "$0")/.."
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "This needs micromamba, mamba or conda on the PATH." >&2
  exit 1
}
[[ -d $prefix/conda-meta ]] || "$conda" env create --yes --prefix "$prefix" --file deploy/environment.yml
inside() { "$conda" run --prefix "$prefix" "$@"; }
inside cmake -S . -B build/conda -G Ninja -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_INSTALL_PREFIX="$prefix" "$@"
inside cmake --build build/conda --parallel "$(nproc)"
inside cmake --install build/conda
