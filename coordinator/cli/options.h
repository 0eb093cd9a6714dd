#pragma once

#include <optional>
#include <string>
#include <variant>

#include "kernels/core/backend.h"

namespace gptq {

struct ModelOptions {
  std::string model;
  std::string revision = "main";
};

/// The device and the budgets of each rank. What is not set is taken from the machine.
struct MachineOptions {
  std::optional<DeviceKind> device;
  std::optional<Index> gpu_memory;
  std::optional<Index> host_memory;
  std::string scratch;
  bool check_device = false;  ///< Runs the check before the work on a CPU too.
};

/// What to calibrate on. What is not set is chosen to suit the model.
struct CalibrationOptions {
  std::string source = "auto";
  std::optional<Index> samples;
  std::optional<Index> length;
  std::uint64_t seed = 0;
};

struct QuantizeOptions {
  ModelOptions source;
  std::string output;
  std::string recipe = "default";
  std::string format;  ///< Empty means the format that most of the target loaders read.
  std::string loader;  ///< The loader that the result is for. Empty means vLLM and transformers.
  std::string scheme;  ///< A name such as "w8a8", which sets several of the options below.
  int bits = 4;
  std::optional<double> target_bits;
  std::optional<int> group_size;
  bool asymmetric = false;
  bool act_order = false;
  std::string activations;
  std::optional<int> activation_bits;
  std::optional<bool> equalize;
  std::optional<bool> refit;
  double sparsity = 0;
  bool two_of_four = false;
  bool even_sparsity = false;
  std::optional<double> damping;
  std::vector<std::string> skip;
  std::vector<std::string> overrides;
  CalibrationOptions calibration;
  MachineOptions machine;
  bool dry_run = false;
  bool json = false;
};

struct EvalOptions {
  ModelOptions source;
  std::string reference;
  std::string text;
  std::string protocol = "gptq";
  std::optional<Index> length;
  std::optional<Index> stride;
  std::optional<Index> windows;
  MachineOptions machine;
  bool json = false;
};

struct GenerateOptions {
  ModelOptions source;
  std::optional<std::string> prompt;
  bool chat = false;
  std::optional<Index> tokens;
  double temperature = 0;
  double top_p = 1;
  std::uint64_t seed = 0;
  std::optional<Index> benchmark;
  bool check = false;
  MachineOptions machine;
  bool json = false;
};

struct StatusOptions {
  std::string folder;
  bool json = false;
};

/// The options of `export`. What is not set stays as the job had it.
struct ExportOptions {
  std::string folder;
  std::string output;
  std::string format;
  std::string loader;
  std::string model;
};

struct FetchOptions {
  ModelOptions source;
  CalibrationOptions calibration;
};

struct DoctorOptions {
  MachineOptions machine;
};

/// The answer to --help or --version.
struct Reply {
  std::string text;
};

using Command = std::variant<Reply, QuantizeOptions, EvalOptions, GenerateOptions, StatusOptions, ExportOptions,
                             FetchOptions, DoctorOptions>;

}  // namespace gptq
