#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."
deploy/setup.sh --tests "$@"
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error
