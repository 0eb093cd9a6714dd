#include "coordinator/options.h"

#include <CLI/CLI.hpp>
#include <sstream>

#include "coordinator/units.h"
#include "kernels/error.h"

namespace gptq {
namespace {

constexpr Index kMostSamples = Index{1} << 20;
constexpr Index kLongestSample = Index{1} << 20;

void add_model(CLI::App& command, ModelOptions& options) {
  command.add_option("MODEL", options.model, "A folder, a hub id, or a short name such as falcon-40b")
      ->required()
      ->type_name("");
  command.add_option("--revision", options.revision, "Its branch, tag or commit on the hub [main]")->type_name("REV");
}

void add_count(CLI::App& command, const std::string& name, std::optional<Index>& count, Index least, Index most,
               const std::string& help) {
  command.add_option(name, count, help)->check(CLI::Range(least, most).description(""))->type_name("N");
}

void add_calibration(CLI::App& command, CalibrationOptions& options) {
  command.add_option("--calibration", options.source, "auto, self, c4, wikitext2, ptb, a file or a folder [auto]")
      ->type_name("SOURCE");
  add_count(command, "--samples", options.samples, 1, kMostSamples, "Calibration samples [by the model's size]");
  add_count(command, "--seq-len", options.length, 1, kLongestSample, "Tokens in each [512 or 2048]");
  command.add_option("--seed", options.seed, "For choosing or writing the samples [0]")->type_name("N");
}

void add_device(CLI::App& command, std::optional<DeviceKind>& device) {
  const auto choose = [&device](const std::string& name) {
    if (name != "auto") device = name == "cpu" ? DeviceKind::cpu : DeviceKind::cuda;
  };
  command.add_option_function<std::string>("--device", choose, "auto, cpu or cuda [auto]")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}).description(""))
      ->type_name("KIND");
}

void add_machine(CLI::App& command, MachineOptions& options) {
  const auto add_size = [&](const std::string& name, std::optional<Index>& size, const std::string& help) {
    const auto read = [&size, name](const std::string& text) {
      size = parse_size(text);
      if (!size) throw InputError("{}: '{}' is not a size such as 8GiB or 512MiB", name, text);
    };
    command.add_option_function<std::string>(name, read, help)->type_name("SIZE");
  };
  add_device(command, options.device);
  add_size("--gpu-memory", options.gpu_memory, "For each rank, such as 8GiB [what is free]");
  add_size("--host-memory", options.host_memory, "Each rank's whole resident set [what is free]");
  command.add_option("--scratch", options.scratch, "For activations that do not fit in memory [$TMPDIR]")
      ->type_name("DIR");
}

void add_choice(CLI::App& command, const std::string& name, std::string& value, const std::vector<std::string>& choices,
                const std::string& help) {
  command.add_option(name, value, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case).description(""))
      ->type_name("NAME");
}

/// Unlike CLI::Range, it refuses a NaN.
CLI::Validator within(double least, double most) {
  const auto check = [=](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= least && value <= most ? "" : fmt::format("{} is not from {} to {}", text, least, most);
  };
  return {check, ""};
}

void add_grids(CLI::App& command, QuantizeOptions& options) {
  CLI::Option* bits = command.add_option("--bits", options.bits, "2, 3, 4 or 8 [4]")->type_name("N");
  command.add_option("--target-bits", options.target_bits, "A mean width, shared out by each module's measured loss")
      ->check(within(2, 8))
      ->excludes(bits)
      ->type_name("X");
  command.add_option("--group-size", options.group_size, "Inputs for each scale, or -1 for all [128, 64 or 32]")
      ->type_name("N");
  command.add_flag("--asym", options.asymmetric, "A zero point for each group");
  command.add_flag("--act-order", options.act_order, "Group the inputs by importance (a shuffled g_idx)");
  command.add_flag("--equalize", options.equalize, "Rescale channels; adapters must be merged first");
  command.add_option("--damp", options.damping, "The Hessian's damping [by the recipe]")
      ->check(within(0, 1))
      ->type_name("X");
  command.add_option("--skip", options.skip, "Leave the modules that match in floats")
      ->allow_extra_args(false)
      ->type_name("REGEX");
  command.add_option("--override", options.overrides, "Give those that match another width")
      ->allow_extra_args(false)
      ->type_name("REGEX=BITS");
}

CLI::App* add_quantize(CLI::App& app, QuantizeOptions& options) {
  CLI::App& command = *app.add_subcommand("quantize", "Quantize a model. The same command again resumes.");
  add_model(command, options.source);
  command.add_option("-o,--output", options.output, "The folder to write [./NAME-gptq]")->type_name("DIR");
  add_choice(command, "--recipe", options.recipe, {"default", "best", "classic", "rtn"},
             "default; classic (the paper's); rtn (no calibration);\nbest (3x the time; rewrites the model and unties "
             "its\nhead, so adapters must be merged first)");
  add_choice(command, "--format", options.format, {"gptq", "compressed-tensors"}, "gptq or compressed-tensors [gptq]");
  add_grids(command, options);
  add_calibration(command, options.calibration);
  add_machine(command, options.machine);
  command.add_flag("--dry-run", options.dry_run, "Print the plan, from config.json alone");
  command.add_flag("--json", options.json, "Print the result as one JSON object");
  return &command;
}

CLI::App* add_eval(CLI::App& app, EvalOptions& options) {
  CLI::App& command = *app.add_subcommand("eval", "Measure a model's perplexity, and its KL divergence from another");
  add_model(command, options.source);
  command.add_option("--text", options.text, "c4, wikitext2, ptb, a file or a folder")->required()->type_name("SOURCE");
  command.add_option("--reference", options.reference, "The original model")->type_name("MODEL");
  add_count(command, "--seq-len", options.length, 2, kLongestSample, "Tokens in each window [2048]");
  add_count(command, "--windows", options.windows, 1, kMostSamples, "Score only the first N [all; 256 of c4]");
  add_machine(command, options.machine);
  command.add_flag("--json", options.json, "Print the result as one JSON object");
  return &command;
}

CLI::App* add_status(CLI::App& app, StatusOptions& options) {
  CLI::App& command = *app.add_subcommand("status", "Show how far a job is, while it runs or after it ended");
  command.add_option("DIR", options.folder, "The job's output folder")->required()->type_name("");
  command.add_flag("--json", options.json, "Print the result as one JSON object");
  return &command;
}

CLI::App* add_export(CLI::App& app, ExportOptions& options) {
  CLI::App& command = *app.add_subcommand("export", "Write the model from a complete checkpoint");
  command.add_option("DIR", options.folder, "The job's output folder")->required()->type_name("");
  command.add_option("-o,--output", options.output, "A new folder to write [DIR itself]")->type_name("OUT");
  add_choice(command, "--format", options.format, {"gptq", "compressed-tensors"},
             "gptq or compressed-tensors [the job's]");
  command.add_option("--model", options.model, "The original model, if it has moved")->type_name("MODEL");
  return &command;
}

}  // namespace

Command parse_command_line(int argc, const char* const* argv) {
  CLI::App app("Quantizes language models with GPTQ: alone, under mpirun or under srun.", "gptq-dist");
  app.footer("Example:\n  mpirun -np 4 gptq-dist quantize falcon-40b");
  app.set_version_flag("--version", "gptq-dist " GPTQ_VERSION);
  app.require_subcommand(0, 1);

  QuantizeOptions quantize;
  EvalOptions eval;
  StatusOptions status;
  ExportOptions exported;
  FetchOptions fetch;
  DoctorOptions doctor;
  const CLI::App* quantize_command = add_quantize(app, quantize);
  const CLI::App* eval_command = add_eval(app, eval);
  const CLI::App* status_command = add_status(app, status);
  const CLI::App* export_command = add_export(app, exported);
  CLI::App* fetch_command = app.add_subcommand("fetch", "Download what quantize needs, for nodes with no network");
  add_model(*fetch_command, fetch.source);
  add_calibration(*fetch_command, fetch.calibration);
  CLI::App* doctor_command = app.add_subcommand("doctor", "Check every device operation and the links between ranks");
  add_device(*doctor_command, doctor.device);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    return Reply{text.str()};
  } catch (const CLI::ParseError& error) {
    throw InputError("{}. See --help.", error.what());
  }
  if (*quantize_command) return quantize;
  if (*eval_command) return eval;
  if (*status_command) return status;
  if (*export_command) return exported;
  if (*fetch_command) return fetch;
  if (*doctor_command) return doctor;
  throw InputError("name a command: quantize, eval, status, export, fetch or doctor. See --help.");
}

}  // namespace gptq
