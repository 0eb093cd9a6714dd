find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CLI11 2.1 REQUIRED)

add_library(gptq_coordinator STATIC
  cli/command_line.cpp cli/logging.cpp cli/manual.cpp cli/progress.cpp cli/units.cpp
  commands/cluster_faults.cpp commands/doctor_command.cpp commands/dry_run.cpp commands/eval_command.cpp
  commands/export_command.cpp commands/fetch_command.cpp commands/figures.cpp commands/generate_command.cpp
  commands/quantize_command.cpp commands/scoring.cpp commands/status_command.cpp commands/transcript.cpp
  data/calibration.cpp data/held_out.cpp data/self_calibration.cpp data/test_windows.cpp
  job/background.cpp job/layer_buffer.cpp job/layer_writer.cpp job/output_job.cpp job/read_ahead.cpp
  job/saved_activations.cpp job/sensitivity_job.cpp job/session.cpp job/source_identity.cpp job/stop_requests.cpp
  plan/flop_count.cpp plan/machine_rates.cpp plan/plan.cpp plan/quantize_plan.cpp plan/resources.cpp
  recipe/choices.cpp recipe/loaders.cpp recipe/module_rules.cpp recipe/sparsities.cpp recipe/widths.cpp
  report/descriptions.cpp report/model_card.cpp report/report.cpp report/report_page.cpp report/statistics.cpp
  report/summary.cpp report/verdict.cpp)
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
set_source_files_properties(cli/command_line.cpp PROPERTIES COMPILE_DEFINITIONS "GPTQ_BACK_ENDS=\"${back_ends}\"")

add_executable(gptq-dist cli/main.cpp)
target_link_libraries(gptq-dist PRIVATE gptq_coordinator)

add_executable(gptq-dist-manual cli/manual_main.cpp)
target_link_libraries(gptq-dist-manual PRIVATE gptq_coordinator)
add_custom_command(TARGET gptq-dist-manual POST_BUILD COMMAND gptq-dist-manual WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
