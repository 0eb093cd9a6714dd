#include "coordinator/cli/units.h"
#include "coordinator/commands/commands.h"
#include "coordinator/report/report.h"

namespace gptq {
namespace {

constexpr Index kLayersThatSetThePace = 5;

OrderedJson read_status(const fs::path& folder) {
  if (!fs::exists(folder / "checkpoint"))
    throw InputError("{} has no checkpoint/, so it is not the folder of a job", folder);
  Checkpoint checkpoint(folder);
  const auto holder = checkpoint.holder();
  const auto job = checkpoint.recall();
  const Index layers = job ? std::ssize(job->layout.grids) : 0;
  std::vector<OrderedJson> reports;
  while (job && std::ssize(reports) <= layers) {
    const auto report = checkpoint.read_layer(std::ssize(reports), {});
    if (!report) break;
    reports.push_back(*report);
  }
  const Index done = std::min(std::ssize(reports), layers);
  const bool finished = fs::exists(folder / "config.json");
  OrderedJson status{{"state", holder                         ? "running"
                               : finished                     ? "finished"
                               : std::ssize(reports) > layers ? "complete"
                                                              : "stopped"},
                     {"host", holder ? OrderedJson(*holder) : OrderedJson()},
                     {"model", job ? job->about["name"] : OrderedJson()},
                     {"layers", job ? OrderedJson(layers) : OrderedJson()},
                     {"layers_done", done},
                     {"surveys_left", job ? job->passes_left().size() : 0},
                     {"seconds_spent", 0.0},
                     {"seconds_left", finished ? OrderedJson(0.0) : OrderedJson()},
                     {"checkpoint_bytes", checkpoint.bytes()},
                     {"per_layer", OrderedJson::array()}};
  double spent = 0;
  double recent = 0;
  for (Index layer = 0; layer < done; ++layer) {
    const OrderedJson& report = reports[layer];
    spent += report["seconds"].get<double>();
    if (layer >= done - kLayersThatSetThePace) recent += report["seconds"].get<double>();
    status["per_layer"].push_back({{"layer", layer},
                                   {"seconds", report["seconds"]},
                                   {"error", mean_error(report, "error")},
                                   {"plain_rounding_error", mean_error(report, "plain_rounding_error")},
                                   {"modules", report["modules"]}});
  }
  status["seconds_spent"] = spent;
  if (done > 0 && !finished)
    status["seconds_left"] =
        recent / static_cast<double>(std::min(done, kLayersThatSetThePace)) * static_cast<double>(layers - done);
  return status;
}

void print_status(const OrderedJson& status) {
  if (!status["per_layer"].empty()) fmt::print("layer   seconds    error   plain rounding\n");
  for (const OrderedJson& layer : status["per_layer"]) {
    fmt::print("{:5} {:9.1f} {:7.2f}% {:15.2f}%\n", layer["layer"].get<Index>(), layer["seconds"].get<double>(),
               100 * number_in(layer["error"]), 100 * number_in(layer["plain_rounding_error"]));
  }
  const std::string state = status["state"];
  const std::string progress = status["layers"].is_null() ? "no layer has been begun"
                               : status["surveys_left"] > 0
                                   ? fmt::format("the sensitivity pass of {} is not finished", status["model"].dump())
                                   : fmt::format("{} of {} layers of {} are done, in {}",
                                                 status["layers_done"].get<Index>(), status["layers"].get<Index>(),
                                                 status["model"].dump(), format_duration(status["seconds_spent"]));
  const bool has_work_left = !status["seconds_left"].is_null() && status["seconds_left"] > 0;
  fmt::print("{}{}: {}{}.{}\n", state, status["host"].is_null() ? "" : " on " + status["host"].dump(), progress,
             has_work_left ? fmt::format("; about {} left", format_duration(status["seconds_left"])) : "",
             state == "stopped"    ? " The job's own command resumes it."
             : state == "complete" ? " 'export' writes the model."
                                   : "");
}

}  // namespace

void run(const World& world, const StatusOptions& options) {
  if (!world.is_root()) return;
  const OrderedJson status = read_status(options.folder);
  options.json ? fmt::print("{}\n", status.dump()) : print_status(status);
}

}  // namespace gptq
