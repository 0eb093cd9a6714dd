#include "coordinator/cli/manual.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <regex>

namespace gptq {
namespace {

std::vector<std::string> names_of(const CLI::Option& option) {
  std::vector<std::string> names;
  for (const std::string& letter : option.get_snames()) names.push_back('-' + letter);
  for (const std::string& word : option.get_lnames()) names.push_back("--" + word);
  return names;
}

bool takes_value(const CLI::Option& option) {
  return option.nonpositional() && option.get_items_expected_max() > 0;
}

/// The words that an option accepts, with spaces between them. Empty if it accepts any.
std::string choices_of(const CLI::Option& option) {
  std::string words = option.get_type_name();
  std::ranges::replace(words, '|', ' ');
  return words == option.get_type_name() ? "" : words;
}

/// Such as "-o, --output DIR".
std::string synopsis_of(const CLI::Option& option) {
  if (!option.nonpositional()) return option.get_name(true);
  return fmt::format("{}{}", fmt::join(names_of(option), ", "),
                     takes_value(option) ? ' ' + option.get_type_name() : "");
}

std::string usage_of(const CLI::App& command) {
  if (command.get_parent() == nullptr) return "gptq-dist COMMAND [OPTIONS]";
  std::string usage = "gptq-dist " + command.get_name();
  for (const CLI::Option* option : command.get_options())
    usage += option->get_required() ? ' ' + synopsis_of(*option) : "";
  return usage + " [OPTIONS]";
}

std::string replaced(const std::string& text, const char* pattern, const char* by) {
  return std::regex_replace(text, std::regex(pattern), by);
}

std::string for_roff(const std::string& text) {
  return replaced(replaced(text, "-", R"(\-)"), "'", R"(\(aq)");
}

/// The text in single quotes, escaped for bash, zsh and fish alike.
std::string for_shell(const std::string& text) {
  return replaced(text, "'", R"('\'')");
}

}  // namespace

std::string help_text(const CLI::App& command, const std::function<bool(const CLI::Option&)>& is_shown) {
  static constexpr std::size_t kColumn = 22;
  const auto line = [](const std::string& left, const std::string& right) {
    return fmt::format("  {:<{}}{}{}\n", left, kColumn, left.size() < kColumn ? "" : "  ", right);
  };
  std::string text = fmt::format("{}\n\nUsage: {}\n", command.get_description(), usage_of(command));
  for (const CLI::App* inner : command.get_subcommands({})) text += line(inner->get_name(), inner->get_description());
  bool hides_some = false;
  for (const CLI::Option* option : command.get_options()) {
    hides_some = hides_some || !is_shown(*option);
    if (is_shown(*option) && option != command.get_help_ptr() && option != command.get_help_all_ptr())
      text += line(synopsis_of(*option), option->get_description());
  }
  if (hides_some) text += line("--help-all", "Print the other options too");
  return fmt::format("{}\n{}\n", text, command.get_footer());
}

std::string manual_page(const CLI::App& app) {
  std::string page = fmt::format(
      ".TH GPTQ\\-DIST 1 \"\" \"gptq\\-dist {}\"\n.SH NAME\ngptq\\-dist \\- quantize language models with GPTQ\n"
      ".SH SYNOPSIS\n{}\n.SH DESCRIPTION\n{}\n.SH COMMANDS\n",
      GPTQ_VERSION, for_roff(usage_of(app)), for_roff(app.get_description()));
  for (const CLI::App* command : app.get_subcommands({})) {
    page += fmt::format(".SS {}\n{}\n", for_roff(usage_of(*command)), for_roff(command->get_description()));
    for (const CLI::Option* option : command->get_options())
      page += fmt::format(".TP\n.B {}\n{}\n", for_roff(synopsis_of(*option)), for_roff(option->get_description()));
    page += fmt::format(".PP\n.nf\n{}\n.fi\n", for_roff(command->get_footer()));
  }
  return page +
         ".SH EXIT STATUS\n0 for success, 2 for bad input or usage, 75 for a job that was stopped and can be resumed, "
         "and 1 "
         "for anything else.\n.SH SEE ALSO\nThe whole manual is in\n.IR share/doc/gptq\\-dist .\n";
}

std::string bash_completion(const CLI::App& app) {
  std::string commands;
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands += command->get_name() + ' ';
    std::string options;
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : names_of(*option)) {
        options += name + ' ';
        if (takes_value(*option))
          cases += fmt::format("    {}:{}:*) words='{}' ;;\n", command->get_name(), name, choices_of(*option));
      }
    }
    cases += fmt::format("    {}:*:-*) words='{}' ;;\n", command->get_name(), options);
  }
  return fmt::format(R"(_gptq_dist() {{
  local words=
  case ${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD - 1]}}:${{COMP_WORDS[COMP_CWORD]}} in
{}  esac
  ((COMP_CWORD > 1)) || words='{}--help --version'
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}")
}}
complete -o default -F _gptq_dist gptq-dist
)",
                     cases, commands);
}

std::string zsh_completion(const CLI::App& app) {
  std::string commands;
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands += fmt::format(" '{}:{}'", command->get_name(), for_shell(command->get_description()));
    cases += fmt::format("  {}) _arguments '*:file:_files'", command->get_name());
    for (const CLI::Option* option : command->get_options()) {
      const std::string value = !takes_value(*option)         ? ""
                                : choices_of(*option).empty() ? ":value:_files"
                                                              : ":value:(" + choices_of(*option) + ')';
      for (const std::string& name : names_of(*option))
        cases += fmt::format(" \\\n    '*{}[{}]{}'", name,
                             for_shell(replaced(option->get_description(), R"([\[\]:])", R"(\$&)")), value);
    }
    cases += " ;;\n";
  }
  return fmt::format(
      "#compdef gptq-dist\nlocal -a commands=({})\nif ((CURRENT == 2)); then _describe command commands; return; fi\n"
      "shift words\n((CURRENT--))\ncase $words[1] in\n{}esac\n",
      commands, cases);
}

std::string fish_completion(const CLI::App& app) {
  std::string script;
  for (const CLI::App* command : app.get_subcommands({})) {
    script += fmt::format("complete -c gptq-dist -n __fish_use_subcommand -f -a {} -d '{}'\n", command->get_name(),
                          for_shell(command->get_description()));
    for (const CLI::Option* option : command->get_options()) {
      const std::string value = !takes_value(*option)         ? ""
                                : choices_of(*option).empty() ? " -r"
                                                              : " -x -a '" + choices_of(*option) + '\'';
      for (const std::string& name : option->get_lnames()) {
        script += fmt::format("complete -c gptq-dist -n '__fish_seen_subcommand_from {}' -l {}{} -d '{}'\n",
                              command->get_name(), name, value, for_shell(option->get_description()));
      }
    }
  }
  return script;
}

}  // namespace gptq
