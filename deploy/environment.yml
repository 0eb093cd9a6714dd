# Everything but GCC 16 that builds gptq-dist and runs its tests, with no root. See docs/install.md.
name: gptq-dist
channels: [conda-forge, nodefaults]
dependencies:
  - cmake>=4.4
  - libstdcxx>=16  # the compiler is in environment-gcc.yml
  - sysroot_linux-64=2.28
  - ninja
  - pkg-config
  - cuda-version>=12.8  # the first with Blackwell
  - cuda-cudart-static
  - cuda-nvcc
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  - libnvjitlink-dev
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
