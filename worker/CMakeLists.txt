find_package(MPI REQUIRED COMPONENTS C)

add_library(gptq_worker STATIC
  chunk_store.cpp chunks.cpp communicator.cpp decoder.cpp embedder.cpp evaluate.cpp expert_pass.cpp generate.cpp hidden_states.cpp
  input_moments.cpp input_sizes.cpp model_ends.cpp quantize_pass.cpp side_by_side.cpp layer_report.cpp logits.cpp machine.cpp module_errors.cpp own_texts.cpp quantize.cpp rank.cpp
  scores.cpp stage_solver.cpp streams.cpp survey.cpp watch.cpp watchdog.cpp weight_feed.cpp world.cpp)
target_compile_definitions(gptq_worker PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(gptq_worker PUBLIC gptq_storage PRIVATE MPI::MPI_C)

if(TARGET NCCL::nccl)
  add_library(gptq-dist-nccl MODULE nccl_module.cpp)
  target_link_libraries(gptq-dist-nccl PRIVATE fmt::fmt NCCL::nccl)
endif()
