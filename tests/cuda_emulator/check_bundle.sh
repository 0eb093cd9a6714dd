#!/usr/bin/env bash
# Runs every step of the bundle's gpu_check.sh on the emulator, at small sizes and with no targets for speed.
# Needs the results of tests/run.sh and deploy/bundle.sh. Arguments go to gpu_check.sh.
set -euo pipefail
build=$(realpath "$(dirname "$0")/../../build")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -C "$work" -xf "$build/gptq-dist-bundle.tar.xz"
bundle=$work/gptq-dist-bundle
cp "$build"/emulated/libgptq-dist-*.so "$build/emulated/libcuda.so.1" "$bundle/bin"
# shellcheck disable=SC2016
patchelf --set-rpath '$ORIGIN:$ORIGIN/../lib' "$bundle"/bin/lib*.so*

# compute-sanitizer starts the program, but sees nothing of an emulated device.
"$bundle/bench/gpu_check.sh" --seconds 1800 --real-amount '--samples 12 --seq-len 128' --largest small --shape small \
  --samples 32 --seq-len 64 --gpu-memory 784MiB --most-seconds 1000 --least-ratio 0 --peer-device cpu \
  --sanitizer-options '--require-cuda-init no' "$@"
