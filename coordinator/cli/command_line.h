#pragma once

#include "coordinator/cli/manual.h"
#include "coordinator/cli/options.h"

namespace gptq {

/// The one definition of the commands, which also gives the manual page and the completions. Parsing sets `chosen`.
/// An option that takes one of a few words has them as its type name, with "|" between them.
std::shared_ptr<CLI::App> define_command_line(Command& chosen);

/// Throws an InputError for bad usage.
Command parse_command_line(int argc, const char* const* argv);

}  // namespace gptq
