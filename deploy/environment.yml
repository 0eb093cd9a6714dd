# Everything that builds gptq-dist and runs its tests, with no root. See docs/install.md.
name: gptq-dist
channels: [conda-forge, nodefaults]
dependencies:
  - cmake
  - gcc_linux-64=14
  - gxx_linux-64=14
  - ninja
  - pkg-config
  # CUDA 12 runs on the older drivers that clusters have.
  - cuda-version=12.9
  - cuda-cudart-static
  - cuda-nvcc
  - libcublas-dev
  - libcusolver-dev
  - nccl
  - openmpi
  - hdf5=*=nompi*
  - libparquet
  - cli11
  - eigen
  - libboost-devel
  - libcurl
  - libhwy
  - libsentencepiece
  - libutf8proc
  - nlohmann_json
  - onednn=*=omp*
  - openssl
  - pcre2
  - spdlog
  - xxhash
  - zlib
  # For the tests.
  - cpp-httplib
  - gmock
  - gtest
