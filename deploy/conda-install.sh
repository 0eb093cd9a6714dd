#!/usr/bin/env bash
# Makes a conda environment in FOLDER, unless it is there, and builds and installs gptq-dist in it. Needs no root.
# Usage: deploy/conda-install.sh FOLDER [CMAKE OPTIONS...]
# It takes the latest CUDA that this machine's driver runs. CONDA_OVERRIDE_CUDA=12.9 stands for another machine's.
set -euo pipefail
prefix=$(realpath -m "${1:?Usage: $0 FOLDER [CMAKE OPTIONS...]}")
shift
cd "$(dirname "$0")/.."
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "This needs micromamba, mamba or conda on the PATH." >&2
  exit 1
}
[[ -d $prefix/conda-meta ]] || "$conda" env create --yes --prefix "$prefix" --file deploy/environment.yml
# No environment can hold both GCC 16 and nvcc, which brings the older GCC that it accepts.
gcc=$prefix/libexec/gcc-16
[[ -d $gcc/conda-meta ]] || "$conda" env create --yes --prefix "$gcc" --file deploy/environment-gcc.yml

inside() { "$conda" run --prefix "$prefix" "$@"; }
inside cmake -S . -B build/conda -G Ninja -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_INSTALL_PREFIX="$prefix" \
  -DCMAKE_CXX_COMPILER="$(echo "$gcc"/bin/*-conda-linux-gnu-g++)" \
  -DCMAKE_SYSROOT="$(echo "$prefix"/*-conda-linux-gnu/sysroot)" -DGPTQ_STATIC_LIBSTDCXX=OFF "$@"
inside cmake --build build/conda --parallel "$(nproc)"
inside cmake --install build/conda
