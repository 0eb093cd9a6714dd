#pragma once

#include "coordinator/cli/options.h"
#include "worker/ranks/world.h"

namespace gptq {

// The commands. Every rank runs them, and results go to the root's standard output.
void run(const World& world, const QuantizeOptions& options);
void run(const World& world, const EvalOptions& options);
void run(const World& world, const GenerateOptions& options);
void run(const World& world, const StatusOptions& options);
void run(const World& world, const ExportOptions& options);
void run(const World& world, const FetchOptions& options);
void run(const World& world, const DoctorOptions& options);

/// `quantize --dry-run`.
void print_plan(const World& world, const QuantizeOptions& options);

}  // namespace gptq
