find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(hwy REQUIRED)
# Not find_package: Debian's description of oneDNN asks for OpenCL's headers, which the CPU engine does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)

add_library(gptq_kernels STATIC
  conformance/layer_checks.cpp conformance/matrix_checks.cpp conformance/probes.cpp conformance/recurrence_checks.cpp
  conformance/reference.cpp conformance/serving_checks.cpp conformance/solver_checks.cpp conformance/spot_check.cpp
  core/activity.cpp core/arena.cpp core/attention.cpp core/backend.cpp core/host_math.cpp core/module.cpp
  core/recurrence.cpp
  cpu/cpu_backend.cpp cpu/int16_products.cpp cpu/panel.cpp cpu/products.cpp cpu/row_kernels.cpp cpu/solver_kernels.cpp
  cpu/thin_products.cpp
  cuda/gpus.cpp cuda/limits.cpp
  gptq/drift_correction.cpp gptq/factor.cpp gptq/mixing.cpp gptq/solver.cpp gptq/sweep_order.cpp
  rehearsal/rehearsal_backend.cpp)
target_include_directories(gptq_kernels SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_compile_definitions(gptq_kernels PRIVATE EIGEN_DONT_PARALLELIZE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
# Highway has each of these include itself once for every instruction set.
set_source_files_properties(cpu/int16_products.cpp cpu/row_kernels.cpp cpu/solver_kernels.cpp cpu/thin_products.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Under a sanitizer it would take nearly all of the tests' time.
set_source_files_properties(cpu/int16_products.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
set_source_files_properties(cuda/gpus.cpp PROPERTIES COMPILE_DEFINITIONS GPTQ_CUDA_MAJOR=${GPTQ_CUDA_MAJOR})
target_link_libraries(gptq_kernels
  PUBLIC fmt::fmt
  PRIVATE ${DNNL_LIBRARY} hwy::hwy Eigen3::Eigen OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

if(GPTQ_HAS_CUDA)
  add_library(gptq-dist-cuda MODULE
    core/arena.cpp core/backend.cpp
    cuda/check.cpp cuda/cuda_backend.cpp cuda/libraries.cpp cuda/limits.cpp
    cuda/element_kernels.cu cuda/row_kernels.cu cuda/solver_kernels.cu cuda/thin_products.cu)
  target_compile_definitions(gptq-dist-cuda PRIVATE GPTQ_OLDEST_GPU=${GPTQ_OLDEST_GPU} GPTQ_CHUNK_TOKENS=kCudaChunkTokens)
  set_target_properties(gptq-dist-cuda PROPERTIES UNITY_BUILD ${GPTQ_UNITY})
  # Device code calls the constexpr members of the views and layouts, and passes lambdas to kernels.
  target_compile_options(gptq-dist-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--extended-lambda>")
  target_link_libraries(gptq-dist-cuda PRIVATE fmt::fmt CUDA::cudart_static CUDA::cublas CUDA::cusolver)
endif()
