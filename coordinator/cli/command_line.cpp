#include "coordinator/cli/command_line.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "coordinator/cli/units.h"
#include "kernels/core/error.h"
#include "model/description/suggestion.h"
#include "storage/corpus/protocols.h"

namespace gptq {
namespace {

constexpr Index kMostSamples = Index{1} << 20;
constexpr Index kLongestSample = Index{1} << 20;
/// Options of this group are left out of --help, so that it fits a screen.
constexpr const char* kRare = "More options";

using Option = CLI::Option;

/// Adds options to one command.
class Definition {
 public:
  explicit Definition(CLI::App& command) : command_(command) {}

  /// Leaves the options that are added from now on out of the short help.
  void make_rare() { command_.option_defaults()->group(kRare); }

  template <class Value>
  Option* value(const std::string& name, Value& target, const std::string& kind, const std::string& help) {
    return command_.add_option(name, target, help)->type_name(kind)->allow_extra_args(false);
  }

  Option* flag(const std::string& name, bool& target, const std::string& help) {
    return command_.add_flag(name, target, help);
  }

  /// Adds the pair of flags --name and --no-name.
  void either(const std::string& name, std::optional<bool>& target, const std::string& help) {
    command_.add_flag_function(
        fmt::format("--{0},!--no-{0}", name), [&target](std::int64_t sum) { target = sum > 0; }, help);
  }

  /// A check that a value lies within bounds. Unlike CLI::Range, it refuses a NaN.
  template <class Value>
  Option* number(const std::string& name, Value& target, double least, double most, const std::string& kind,
                 const std::string& help) {
    const auto check = [=](const std::string& text) {
      const double given = std::strtod(text.c_str(), nullptr);
      return given >= least && given <= most ? "" : fmt::format("{} is not from {} to {}", text, least, most);
    };
    return value(name, target, kind, help)->check(CLI::Validator(check, ""));
  }

  Option* text(const std::string& name, const std::function<void(const std::string&)>& take, const std::string& kind,
               const std::string& help) {
    return command_.add_option_function<std::string>(name, take, help)->type_name(kind);
  }

  Option* choice(const std::string& name, const std::function<void(const std::string&)>& take,
                 const std::vector<std::string>& words, const std::string& help) {
    const auto choose = [=](const std::string& word) {
      if (!std::ranges::contains(words, lower_case(word)))
        throw InputError("{}: '{}' is not one of {}.{}", name, word, fmt::join(words, ", "), suggestion(word, words));
      take(lower_case(word));
    };
    return text(name, choose, fmt::format("{}", fmt::join(words, "|")), help);
  }

  Option* choice(const std::string& name, std::string& target, const std::vector<std::string>& words,
                 const std::string& help) {
    return choice(name, [&target](const std::string& word) { target = word; }, words, help);
  }

  void model(ModelOptions& options) {
    value("MODEL", options.model, "", "A folder, a hub id, or a short name such as falcon-40b")->required();
  }
  void revision(ModelOptions& options) {
    value("--revision", options.revision, "REV", "The model's branch, tag or commit on the hub [main]");
  }
  void folder(std::string& target) { value("DIR", target, "", "The job's output folder")->required(); }
  void json(bool& target) { flag("--json", target, "Print the result as one JSON object"); }

  void calibration(CalibrationOptions& options) {
    value("--calibration", options.source, "SOURCE", "auto, self, c4, wikitext2, ptb, a file or a folder [auto]");
  }

  void calibration_amount(CalibrationOptions& options) {
    number("--samples", options.samples, 1, kMostSamples, "N", "Calibration samples [by the model's size]");
    number("--seq-len", options.length, 1, kLongestSample, "N", "Tokens in each [512 or 2048]");
    value("--seed", options.seed, "N", "For choosing or writing the samples [0]");
  }

  void device(std::optional<DeviceKind>& target) {
    const auto take = [&target](const std::string& name) {
      if (name != "auto") target = name == "cpu" ? DeviceKind::cpu : DeviceKind::cuda;
    };
    choice("--device", take, {"auto", "cpu", "cuda"}, "auto takes a GPU if there is one [auto]");
  }

  void scratch(MachineOptions& options) {
    value("--scratch", options.scratch, "DIR", "For activations that do not fit in memory [$TMPDIR]");
  }

  void budgets(MachineOptions& options) {
    size("--gpu-memory", options.gpu_memory, "For each rank, such as 8GiB [what is free]");
    size("--host-memory", options.host_memory, "Each rank's whole resident set [what is free]");
  }

 private:
  void size(const std::string& name, std::optional<Index>& target, const std::string& help) {
    const auto take = [&target, name](const std::string& given) {
      target = parse_size(given);
      if (!target) throw InputError("{}: '{}' is not a size such as 8GiB or 512MiB", name, given);
    };
    text(name, take, "SIZE", help);
  }

  CLI::App& command_;
};

void define_loader(Definition& add, std::string& loader, const std::string& otherwise) {
  add.choice("--loader", loader, {"vllm", "transformers", "gptqmodel", "gptq-dist"},
             "The only one that has to load the model " + otherwise);
}

void define_sparsity(Definition& add, QuantizeOptions& options) {
  const auto take = [&options](const std::string& text) {
    options.two_of_four = text == "2:4";
    char* end = nullptr;
    options.sparsity = options.two_of_four ? 0.5 : std::strtod(text.c_str(), &end);
    if ((end != nullptr && *end != '\0') || !(options.sparsity >= 0 && options.sparsity <= 0.99))
      throw InputError("--sparsity: '{}' is neither 2:4 nor from 0 to 0.99", text);
  };
  add.text("--sparsity", take, "SHARE", "Prune too: a share of the weights, such as 0.5, or 2:4");
}

void define(Definition& add, QuantizeOptions& options) {
  add.model(options.source);
  add.value("-o,--output", options.output, "DIR", "The folder to write [./NAME-gptq]");
  Option* bits = add.value("--bits", options.bits, "N", "2, 3, 4 or 8 [4]");
  add.value("--group-size", options.group_size, "N", "Inputs for each scale, or -1 for all [128, 64 or 32]");
  add.choice("--recipe", options.recipe, {"default", "best", "classic", "rtn"},
             "best takes 3x the time and rewrites the model: merge adapters first");
  Option* scheme =
      add.choice("--scheme", options.scheme, {"w8a8", "fp8", "w4a8"}, "Quantize activations too, as vLLM serves them");
  define_sparsity(add, options);
  add.calibration(options.calibration);
  add.budgets(options.machine);
  add.flag("--dry-run", options.dry_run, "Print the plan, from config.json alone");

  add.make_rare();
  add.choice("--format", options.format, {"gptq", "compressed-tensors"}, "[the one that the loaders read]");
  define_loader(add, options.loader, "[vllm and transformers]");
  Option* target = add.number("--target-bits", options.target_bits, 2, 8, "X",
                              "A mean width, shared out by each module's measured loss")
                       ->excludes(bits);
  Option* asymmetric = add.flag("--asym", options.asymmetric, "A zero point for each group");
  Option* act_order = add.flag("--act-order", options.act_order, "Group the inputs by importance (desc_act)");
  add.number("--damp", options.damping, 0, 1, "X", "The Hessian's damping [by the recipe]");
  add.value("--skip", options.skip, "REGEX", "Leave the modules that match in floats");
  Option* overrides = add.value("--override", options.overrides, "REGEX=BITS", "Give those that match another width");
  add.choice("--activations", options.activations, {"token", "tensor"},
             "Quantize them with a scale for each token, or one that is stored");
  Option* input_bits = add.choice(
      "--activation-bits", [&options](const std::string& word) { options.activation_bits = std::stoi(word); },
      {"8", "4"}, "[8]");
  add.either("equalize", options.equalize,
             "Rescale channels; adapters must be merged first [in best, and for activations]");
  add.either("refit", options.refit, "Fit the weights to the quantized activations [unless 8 bits by token]");
  add.flag("--even-sparsity", options.even_sparsity, "Prune all modules alike, and measure none");
  for (Option* settled : {bits, target, asymmetric, act_order, overrides, input_bits}) scheme->excludes(settled);
  add.calibration_amount(options.calibration);
  add.revision(options.source);
  add.device(options.machine.device);
  add.flag("--check-device", options.machine.check_device,
           "Check the job's operations first, as on a GPU; also in a dry run");
  add.scratch(options.machine);
  add.json(options.json);
}

void define(Definition& add, EvalOptions& options) {
  std::vector<std::string> protocols;
  std::ranges::transform(kProtocols, std::back_inserter(protocols),
                         [](const Protocol& protocol) { return std::string(protocol.name); });
  protocols.emplace_back("all");
  add.model(options.source);
  add.value("--text", options.text, "SOURCE", "c4, wikitext2, ptb, a file or a folder")->required();
  add.value("--reference", options.reference, "MODEL", "The original model");
  add.choice("--protocol", options.protocol, protocols, "Whose way of scoring [gptq]");
  add.number("--seq-len", options.length, 2, kLongestSample, "N", "Tokens in each window [2048; llama.cpp 512]");
  add.number("--windows", options.windows, 1, kMostSamples, "N",
             "Score only the first N [all; 256 of c4; exllama 100]");
  add.budgets(options.machine);
  add.json(options.json);
  add.make_rare();
  add.number("--stride", options.stride, 1, kLongestSample, "N", "Between the windows of the strided protocol [512]");
  add.revision(options.source);
  add.device(options.machine.device);
  add.scratch(options.machine);
}

void define(Definition& add, GenerateOptions& options) {
  add.model(options.source);
  add.value("--prompt", options.prompt, "TEXT", "The text to continue");
  add.flag("--chat", options.chat, "Take it as a user's turn in the model's chat template");
  Option* tokens = add.number("--tokens", options.tokens, 1, kLongestSample, "N", "The most to write [256]");
  add.number("--temperature", options.temperature, 0, 100, "X", "0 always takes the likeliest token [0]");
  add.number("--top-p", options.top_p, 0, 1, "X", "Draw only from the likeliest tokens with this much probability [1]");
  add.value("--seed", options.seed, "N", "For the draws [0]");
  add.number("--benchmark", options.benchmark, 2, kLongestSample, "N",
             "Write exactly N tokens, and print their time and memory")
      ->excludes(tokens);
  add.flag("--check", options.check, "Print their perplexity, and compare it with eval's");
  add.json(options.json);
  add.make_rare();
  add.revision(options.source);
  add.device(options.machine.device);
  add.budgets(options.machine);
}

void define(Definition& add, StatusOptions& options) {
  add.folder(options.folder);
  add.json(options.json);
}

void define(Definition& add, ExportOptions& options) {
  add.folder(options.folder);
  add.value("-o,--output", options.output, "OUT", "A new folder to write [DIR itself]");
  add.choice("--format", options.format, {"gptq", "compressed-tensors"}, "[as DIR has it]");
  define_loader(add, options.loader, "[as DIR has it]");
  add.value("--model", options.model, "MODEL", "The original model, if it has moved");
}

void define(Definition& add, FetchOptions& options) {
  add.model(options.source);
  add.calibration(options.calibration);
  add.calibration_amount(options.calibration);
  add.revision(options.source);
}

void define(Definition& add, DoctorOptions& options) {
  add.device(options.machine.device);
  add.scratch(options.machine);
}

template <class Options>
void add_command(CLI::App& app, Command& chosen, const std::string& name, const std::string& summary,
                 const std::string& examples) {
  CLI::App& command = *app.add_subcommand(name, summary);
  const auto options = std::make_shared<Options>();
  Definition definition(command);
  define(definition, *options);
  command.footer("Examples:\n" + examples)->callback([&chosen, options] { chosen = *options; });
}

std::string version() {
  return fmt::format("gptq-dist {}\nBack ends: {}", GPTQ_VERSION, GPTQ_BACK_ENDS);
}

/// Suggests what was meant by the first word that is neither a command nor one of its options.
std::string suggest_usage(const CLI::App& app, std::span<const char* const> words) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  const bool has_command = !words.empty() && std::ranges::contains(names, words.front());
  if (!has_command && !words.empty() && *words.front() != '-') return suggestion(words.front(), names);
  names.clear();
  for (const Option* option : (has_command ? *app.get_subcommand(words.front()) : app).get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  for (std::string_view word : words) {
    word = word.substr(0, word.find('='));
    if (word.starts_with('-') && word.size() > 3 && !std::ranges::contains(names, word)) return suggestion(word, names);
  }
  return {};
}

}  // namespace

std::shared_ptr<CLI::App> define_command_line(Command& chosen) {
  auto app = std::make_shared<CLI::App>("Quantizes language models with GPTQ: alone, under mpirun or under srun.",
                                        "gptq-dist");
  app->set_help_flag("-h,--help", "Print the usual options");
  app->set_help_all_flag("--help-all", "Print all of them");
  app->set_version_flag("--version", version(), "Print the version and the back ends");
  app->require_subcommand(0, 1);
  add_command<QuantizeOptions>(*app, chosen, "quantize", "Quantize a model. The same command again resumes.",
                               "  mpirun -np 4 gptq-dist quantize falcon-40b\n"
                               "  gptq-dist quantize ./my-model --scheme w8a8 --calibration chats.jsonl");
  add_command<EvalOptions>(*app, chosen, "eval", "Measure a model's perplexity, and its KL divergence from another",
                           "  gptq-dist eval falcon-40b-gptq --reference falcon-40b --text wikitext2");
  add_command<GenerateOptions>(*app, chosen, "generate", "Write text with an original or a quantized model",
                               "  gptq-dist generate my-model-gptq --chat --prompt 'Name three rivers.'\n"
                               "  gptq-dist generate my-model-gptq --benchmark 128 --check");
  add_command<StatusOptions>(*app, chosen, "status", "Show how far a job is, while it runs or after it ended",
                             "  gptq-dist status falcon-40b-gptq");
  add_command<ExportOptions>(*app, chosen, "export", "Write the model from a complete checkpoint",
                             "  gptq-dist export falcon-40b-gptq --format compressed-tensors -o falcon-40b-ct");
  add_command<FetchOptions>(*app, chosen, "fetch", "Download what quantize needs, for nodes with no network",
                            "  gptq-dist fetch falcon-40b");
  add_command<DoctorOptions>(*app, chosen, "doctor",
                             "Check the devices, the links between ranks and the usual faults of a cluster",
                             "  srun --mpi=pmix gptq-dist doctor");
  app->footer("Examples:\n  mpirun -np 4 gptq-dist quantize falcon-40b\n  gptq-dist quantize --help");
  return app;
}

Command parse_command_line(int argc, const char* const* argv) {
  Command chosen;
  const auto app = define_command_line(chosen);
  try {
    app->parse(argc, argv);
  } catch (const CLI::CallForVersion&) {
    return Reply{version() + '\n'};
  } catch (const CLI::Success& request) {
    const std::vector<CLI::App*> named = app->get_subcommands();
    return Reply{help_text(named.empty() ? *app : *named.front(), [&](const Option& option) {
      return option.get_group() != kRare || request.get_name() == "CallForAllHelp";
    })};
  } catch (const CLI::ParseError& error) {
    const std::string hint = suggest_usage(*app, {argv + 1, argv + argc});
    throw InputError("{}.{}", error.what(), hint.empty() ? " See --help." : hint);
  }
  if (std::holds_alternative<Reply>(chosen))
    throw InputError("name a command: quantize, eval, generate, status, export, fetch or doctor. See --help.");
  return chosen;
}

}  // namespace gptq
