cmake_minimum_required(VERSION 3.25)
project(gptq-dist VERSION 0.1.0 LANGUAGES C CXX)

option(GPTQ_CUDA "Build the CUDA back end where the CUDA Toolkit is found" ON)
option(GPTQ_TESTS "Build the tests" OFF)
option(GPTQ_UNITY "Compile sources in batches: quicker for a first build, slower for small changes" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Programs look for their modules beside themselves.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(GPTQ_VERSION="${PROJECT_VERSION}")
# Designated initializers leave out the fields whose defaults serve.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12")
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)  # it misfires on std::string's operator+
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
include(cmake/cuda.cmake)

add_subdirectory(kernels)
add_subdirectory(model)
add_subdirectory(storage)
add_subdirectory(worker)
add_subdirectory(coordinator)
add_subdirectory(bench)
set_target_properties(gptq_kernels gptq_model gptq_storage gptq_worker gptq_coordinator
  PROPERTIES UNITY_BUILD ${GPTQ_UNITY} UNITY_BUILD_BATCH_SIZE 12)
include(cmake/install.cmake)
if(GPTQ_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
