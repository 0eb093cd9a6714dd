# shellcheck shell=bash disable=SC2034
# The Debian 12 packages that the project's scripts need. This file is sourced.

# Debian's own g++ is old enough for nvcc.
build_packages=(
  ca-certificates g++ ninja-build pkg-config
  libboost-dev libcli11-dev libcurl4-openssl-dev libdnnl-dev libeigen3-dev libhdf5-dev libhwy-dev libopenmpi-dev
  libpcre2-dev libsentencepiece-dev libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev
  openmpi-bin zlib1g-dev
)
test_packages=(iproute2 libboost-context-dev libcpp-httplib-dev libgmock-dev libgtest-dev python3
  munge slurm-client slurmctld slurmd)
bundle_packages=(patchelf python3 xz-utils)
lint_packages=(clang-format-22 clang-tidy-22 libomp-22-dev python3-venv shellcheck)

install_packages() {
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -q
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "${missing[@]}"
}
