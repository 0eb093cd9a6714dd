#pragma once

// The help, the manual page and the shells' completions, all written from the command line's definition.

#include <functional>
#include <string>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace gptq {

/// The --help text of the program, or of one of its commands.
std::string help_text(const CLI::App& command, const std::function<bool(const CLI::Option&)>& is_shown);

std::string manual_page(const CLI::App& app);
std::string bash_completion(const CLI::App& app);
std::string zsh_completion(const CLI::App& app);
std::string fish_completion(const CLI::App& app);

}  // namespace gptq
