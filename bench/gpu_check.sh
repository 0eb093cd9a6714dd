#!/usr/bin/env bash
# Runs gpu_check.py, from a checkout or from the bundle, with CUDA's libraries in reach. See its --help.
set -euo pipefail
# They come from the node: from its toolkit, or from the wheels that PyTorch brought.
wheels=$(python3 -c 'import glob, sys; print(":".join(d for p in sys.path if p for d in glob.glob(p + "/nvidia/*/lib")))')
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${wheels:+$wheels:}${CUDA_HOME:-/usr/local/cuda}/lib64
exec python3 "$(dirname "$(realpath "$0")")/gpu_check.py" "$@"
