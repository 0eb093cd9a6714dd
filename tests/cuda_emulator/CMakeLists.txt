# Builds emulated/, a folder in which the real program finds an emulated driver and modules that are built against it.
find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)
find_package(MPI REQUIRED COMPONENTS C)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)
set(CMAKE_CXX_VISIBILITY_PRESET default)

add_library(emulated_driver SHARED libraries.cpp nccl.cpp runtime.cpp threads.cpp)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(emulated_driver PUBLIC include)
target_include_directories(emulated_driver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_include_directories(emulated_driver SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_compile_definitions(emulated_driver PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(emulated_driver PRIVATE ${DNNL_LIBRARY} Boost::context MPI::MPI_C)

foreach(module cuda nccl)
  get_target_property(folder gptq-dist-${module} SOURCE_DIR)
  get_target_property(sources gptq-dist-${module} SOURCES)
  list(TRANSFORM sources PREPEND ${folder}/)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
  add_library(emulated_${module} MODULE ${sources})
  set_target_properties(emulated_${module} PROPERTIES OUTPUT_NAME gptq-dist-${module})
  # With such small chunks, a tiny model has several of them, and several tiles and slabs.
  target_compile_definitions(emulated_${module} PRIVATE GPTQ_OLDEST_GPU=75 GPTQ_CHUNK_TOKENS=64)
  target_compile_options(emulated_${module} PRIVATE -Wno-unknown-pragmas)
  target_link_libraries(emulated_${module} PRIVATE emulated_driver fmt::fmt)
endforeach()

add_custom_target(emulated_program ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:gptq-dist> $<TARGET_FILE:gptq-dist-tests>
          ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  DEPENDS gptq-dist gptq-dist-tests emulated_cuda emulated_nccl)
