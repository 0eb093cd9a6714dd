find_package(MPI REQUIRED COMPONENTS C)

add_library(gptq_worker STATIC
  chunk_store.cpp chunks.cpp communicator.cpp decoder.cpp embedder.cpp evaluate.cpp expert_pass.cpp generate.cpp hidden_states.cpp
  input_sizes.cpp layer_report.cpp logits.cpp machine.cpp module_errors.cpp own_texts.cpp quantize.cpp rank.cpp
  scores.cpp stage_solver.cpp streams.cpp survey.cpp watch.cpp weight_feed.cpp world.cpp)
target_compile_definitions(gptq_worker PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(gptq_worker PUBLIC gptq_storage PRIVATE MPI::MPI_C)

if(GPTQ_HAS_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} $ENV{NCCL_ROOT}/include)
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} $ENV{NCCL_ROOT}/lib)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    add_library(gptq-dist-nccl MODULE nccl_module.cpp)
    target_include_directories(gptq-dist-nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(gptq-dist-nccl PRIVATE fmt::fmt ${NCCL_LIBRARY})
  else()
    message(WARNING "NCCL was not found, so this build can use only one GPU. NCCL_ROOT names its folder.")
  endif()
endif()
