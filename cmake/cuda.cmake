# Finds the CUDA Toolkit and NCCL. Sets GPTQ_HAS_CUDA, GPTQ_CUDA_MAJOR, and GPTQ_OLDEST_GPU to the lowest compute
# capability that is compiled. With NCCL, it makes the target NCCL::nccl and sets NCCL_VERSION.
set(GPTQ_HAS_CUDA OFF)
set(GPTQ_CUDA_MAJOR 0)
if(GPTQ_CUDA)
  find_package(CUDAToolkit QUIET)
  set(GPTQ_HAS_CUDA ${CUDAToolkit_FOUND})
endif()
if(NOT GPTQ_HAS_CUDA)
  message(STATUS "Building for the CPU only")
  return()
endif()
if(CUDAToolkit_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "The CUDA Toolkit is ${CUDAToolkit_VERSION}, and 12 or later is needed. CUDAToolkit_ROOT names "
    "another, and -DGPTQ_CUDA=OFF builds for the CPU only.")
endif()
set(GPTQ_CUDA_MAJOR ${CUDAToolkit_VERSION_MAJOR})

if(GPTQ_NCCL)
  # Not CUDAToolkit_LIBRARY_DIR, which is wherever a link to the runtime was found first.
  cmake_path(GET CUDA_cublas_LIBRARY PARENT_PATH cuda_libraries)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${cuda_libraries} PATH_SUFFIXES lib)
  if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    message(FATAL_ERROR "The CUDA Toolkit was found, but not NCCL, which several GPUs need. Install it, or name its "
      "folder with NCCL_ROOT. -DGPTQ_NCCL=OFF builds for one GPU.")
  endif()
  add_library(NCCL::nccl SHARED IMPORTED)
  set_target_properties(NCCL::nccl PROPERTIES
    IMPORTED_LOCATION ${NCCL_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES "${NCCL_INCLUDE_DIR};${CUDAToolkit_INCLUDE_DIRS}")
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h NCCL_VERSION REGEX "^#define NCCL_(MAJOR|MINOR|PATCH) ")
  list(TRANSFORM NCCL_VERSION REPLACE "[^0-9]" "")
  list(JOIN NCCL_VERSION . NCCL_VERSION)
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()

# nvcc refuses a GCC that is newer than itself, so the host side of the .cu files may need an older one.
function(nvcc_accepts result host_compiler)
  if(host_compiler)
    set(choice -ccbin ${host_compiler})
  endif()
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} ${choice} -E -x cu /dev/null RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  string(COMPARE EQUAL ${status} 0 ${result})
  return(PROPAGATE ${result})
endfunction()
if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  nvcc_accepts(has_host_compiler "")
  if(NOT has_host_compiler)
    find_program(CMAKE_CUDA_HOST_COMPILER NAMES g++-15 g++-14 g++-13 g++-12 g++-11 g++ VALIDATOR nvcc_accepts)
    if(NOT CMAKE_CUDA_HOST_COMPILER)
      message(FATAL_ERROR "nvcc ${CUDAToolkit_VERSION} accepts no g++ on this machine. Install an older one beside "
        "GCC 16, and name it with CUDAHOSTCXX if it is not on the PATH.")
    endif()
  endif()
endif()

# 80 serves 86 and 89 too, 100 serves 103, and 120 serves 121. 90 also embeds PTX, which the driver compiles for others.
set(generations 75-real 80-real 90)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND generations 100-real 120-real)
endif()
set(CMAKE_CUDA_ARCHITECTURES ${generations} CACHE STRING "GPUs to compile for, oldest first")
string(REGEX MATCH "^[0-9]+" GPTQ_OLDEST_GPU "${CMAKE_CUDA_ARCHITECTURES}")
if(NOT GPTQ_OLDEST_GPU)
  set(GPTQ_OLDEST_GPU 0)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
# GCC 16 links the module, and must find its own C++ library rather than that of nvcc's older compiler.
set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # the module names it
message(STATUS "Building for the CPU and for CUDA ${CUDAToolkit_VERSION}")
