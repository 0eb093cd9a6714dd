// Run by the build: writes the manual page and the shells' completions into the current folder.

#include "coordinator/cli/command_line.h"
#include "storage/io/file.h"

int main() {  // NOLINT(bugprone-exception-escape): it ends the build with its message
  using namespace gptq;
  Command unused;
  const auto app = define_command_line(unused);
  write_file("gptq-dist.1", manual_page(*app));
  write_file("gptq-dist.bash", bash_completion(*app));
  write_file("_gptq-dist", zsh_completion(*app));
  write_file("gptq-dist.fish", fish_completion(*app));
}
