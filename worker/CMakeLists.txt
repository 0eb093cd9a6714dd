find_package(MPI REQUIRED COMPONENTS C)

add_library(gptq_worker STATIC
  activations/chunk_store.cpp activations/chunks.cpp activations/embedder.cpp activations/expert_pass.cpp
  activations/hidden_states.cpp activations/streams.cpp activations/weight_feed.cpp
  inference/decoder.cpp inference/evaluate.cpp inference/generate.cpp inference/logits.cpp inference/own_texts.cpp
  inference/scores.cpp
  quantize/input_moments.cpp quantize/input_sizes.cpp quantize/layer_loop.cpp quantize/layer_report.cpp
  quantize/model_ends.cpp quantize/module_errors.cpp quantize/quantize_pass.cpp quantize/sensitivity.cpp
  quantize/side_by_side.cpp quantize/stage_solver.cpp
  ranks/communicator.cpp ranks/heartbeat.cpp ranks/machine.cpp ranks/rank.cpp ranks/watchdog.cpp ranks/world.cpp)
target_compile_definitions(gptq_worker PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(gptq_worker PUBLIC gptq_storage PRIVATE MPI::MPI_C)

if(TARGET NCCL::nccl)
  add_library(gptq-dist-nccl MODULE ranks/nccl_module.cpp)
  target_link_libraries(gptq-dist-nccl PRIVATE fmt::fmt NCCL::nccl)
endif()
