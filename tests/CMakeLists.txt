find_package(GTest REQUIRED CONFIG)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(hwy REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
pkg_check_modules(HTTPLIB IMPORTED_TARGET cpp-httplib)  # Debian has it compiled, and conda-forge as a header

add_library(hung_disk MODULE support/hung_disk.cpp)
target_compile_options(hung_disk PRIVATE -fno-sanitize=all)

add_executable(gptq-dist-tests
  cluster/faults_test.cpp cluster/hosts_test.cpp cluster/slurm_test.cpp
  fuzz/readers.cpp
  program/bad_input_test.cpp program/eval_test.cpp program/experts_test.cpp program/families_test.cpp
  program/first_use_test.cpp program/heads_test.cpp program/loaders_test.cpp program/memory_test.cpp
  program/output_folder_test.cpp program/quantize_test.cpp program/recipes_test.cpp program/report_test.cpp program/resume_test.cpp
  program/schemes_test.cpp
  support/files.cpp support/job.cpp support/local_hub.cpp support/program.cpp support/pytorch_writer.cpp
  unit/coordinator/verdict_test.cpp
  unit/kernels/conformance_test.cpp unit/kernels/library_limits_test.cpp unit/kernels/solver_test.cpp
  unit/kernels/spot_check_test.cpp
  unit/model/architecture_test.cpp unit/model/chat_test.cpp unit/model/forward_test.cpp unit/model/tokenizer_test.cpp
  unit/storage/corpus_test.cpp unit/storage/hub_test.cpp unit/storage/output_test.cpp unit/storage/protocols_test.cpp
  unit/storage/pytorch_test.cpp unit/storage/weights_test.cpp
  unit/worker/chunk_store_test.cpp unit/worker/input_moments_test.cpp unit/worker/machine_test.cpp)
target_compile_definitions(gptq-dist-tests PRIVATE
  GPTQ_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures" GPTQ_BUILD="${PROJECT_BINARY_DIR}"
  GPTQ_CMAKE="${CMAKE_COMMAND}" GPTQ_MPIRUN="${MPIEXEC_EXECUTABLE}" GPTQ_HUNG_DISK="$<TARGET_FILE:hung_disk>"
  GPTQ_SHAPES="${PROJECT_SOURCE_DIR}/bench/shapes")
# Optimizing the tests themselves takes longer than running them, but for the one that multiplies in Eigen.
target_compile_options(gptq-dist-tests PRIVATE -O0)
set_source_files_properties(unit/kernels/solver_test.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(gptq-dist-tests PRIVATE
  gptq_coordinator gptq_random_model GTest::gmock_main Eigen3::Eigen hwy::hwy OpenSSL::Crypto ZLIB::ZLIB
  $<TARGET_NAME_IF_EXISTS:PkgConfig::HTTPLIB>)
set_target_properties(gptq-dist-tests PROPERTIES UNITY_BUILD ${GPTQ_UNITY} UNITY_BUILD_BATCH_SIZE 20)
add_dependencies(gptq-dist-tests gptq-dist hung_disk)

if(TARGET gptq-dist-nccl)
  target_sources(gptq-dist-tests PRIVATE program/emulated_gpu_test.cpp)
  add_subdirectory(cuda_emulator)
endif()

# A CUDA build must start where there is no CUDA.
add_test(NAME Program.LinksNothingOfCuda COMMAND ldd $<TARGET_FILE:gptq-dist>)
set_tests_properties(Program.LinksNothingOfCuda PROPERTIES FAIL_REGULAR_EXPRESSION "libcuda|libcublas|libcusolver|libnccl")

# An empty or a relative entry in a library path stands for the current folder.
foreach(target gptq-dist gptq-dist-cuda gptq-dist-nccl)
  if(TARGET ${target})
    add_test(NAME Program.SearchesNoRelativeFolder.${target} COMMAND ${CMAKE_READELF} --dynamic $<TARGET_FILE:${target}>)
    set_tests_properties(Program.SearchesNoRelativeFolder.${target}
      PROPERTIES FAIL_REGULAR_EXPRESSION "path: .([^/]|[^\n]*:[^/])")
  endif()
endforeach()

include(GoogleTest)
gtest_discover_tests(gptq-dist-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
  PROPERTIES TIMEOUT 300 ENVIRONMENT OMP_WAIT_POLICY=passive)  # tests share the cores
# The products of a CPU that has neither AVX-512 nor bf16.
gtest_discover_tests(gptq-dist-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST TEST_SUFFIX .OnAvx2
  TEST_FILTER "*Avx2_multiply*:*Avx2_accumulate*:Solver.Gives*:Quantize.MoreBits*"
  PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
