find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CLI11 2.1 REQUIRED)

add_library(gptq_coordinator STATIC
  background.cpp calibration.cpp choices.cpp doctor_command.cpp dry_run.cpp eval_command.cpp export_command.cpp
  fetch_command.cpp machine_rates.cpp model_card.cpp options.cpp output_job.cpp plan.cpp progress.cpp
  quantize_command.cpp quantize_plan.cpp read_ahead.cpp report.cpp report_page.cpp resume_points.cpp
  self_calibration.cpp session.cpp spiller.cpp status_command.cpp stop_requests.cpp units.cpp widths.cpp)
target_link_libraries(gptq_coordinator PUBLIC gptq_worker PRIVATE Boost::headers CLI11::CLI11)

add_executable(gptq-dist main.cpp)
target_link_libraries(gptq-dist PRIVATE gptq_coordinator)
