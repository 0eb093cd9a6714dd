find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CLI11 2.1 REQUIRED)

add_library(gptq_coordinator STATIC
  background.cpp calibration.cpp choices.cpp cluster_faults.cpp command_line.cpp descriptions.cpp doctor_command.cpp dry_run.cpp
  eval_command.cpp export_command.cpp fetch_command.cpp figures.cpp flop_count.cpp layer_buffer.cpp generate_command.cpp held_out.cpp loaders.cpp
  machine_rates.cpp manual.cpp model_card.cpp output_job.cpp plan.cpp progress.cpp quantize_command.cpp quantize_plan.cpp read_ahead.cpp report.cpp
  report_page.cpp resources.cpp resume_points.cpp scoring.cpp self_calibration.cpp session.cpp source_identity.cpp
  sparsities.cpp spiller.cpp
  statistics.cpp status_command.cpp stop_requests.cpp surveys.cpp test_windows.cpp transcript.cpp units.cpp verdict.cpp widths.cpp)
target_link_libraries(gptq_coordinator PUBLIC gptq_worker PRIVATE Boost::headers CLI11::CLI11)
# It has no inner loops, and would otherwise take a quarter of the build.
target_compile_options(gptq_coordinator PRIVATE $<$<CONFIG:Release>:-O1>)

set(back_ends "CPU")
if(GPTQ_HAS_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES ", " cards)
  string(REPLACE "-real" "" cards "${cards}")
  string(APPEND back_ends ", CUDA ${CUDAToolkit_VERSION} (sm ${cards})")
endif()
if(TARGET gptq-dist-nccl)
  string(APPEND back_ends ", NCCL ${NCCL_VERSION}")
endif()
string(APPEND back_ends ", MPI")
if(GPTQ_HAS_PARQUET)
  string(APPEND back_ends ", Parquet")
endif()
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS "GPTQ_BACK_ENDS=\"${back_ends}\"")

add_executable(gptq-dist main.cpp)
target_link_libraries(gptq-dist PRIVATE gptq_coordinator)

add_executable(gptq-dist-manual manual_main.cpp)
target_link_libraries(gptq-dist-manual PRIVATE gptq_coordinator)
add_custom_command(TARGET gptq-dist-manual POST_BUILD COMMAND gptq-dist-manual WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
