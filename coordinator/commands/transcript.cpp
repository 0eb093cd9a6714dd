#include "coordinator/commands/transcript.h"

#include <unistd.h>

#include <utility>

#include "kernels/core/error.h"
#include "model/tokenizer/unicode.h"

namespace gptq {

Transcript::Transcript(Vocabulary vocabulary, bool starts_text, bool quiet)
    : vocabulary_(std::move(vocabulary)), drops_space_(starts_text && vocabulary_.marks_word_starts()), quiet_(quiet) {}

void Transcript::add(Token token) {
  pending_ += vocabulary_.bytes_of(token);
  if (!pending_.empty() && std::exchange(drops_space_, false) && pending_.front() == ' ') pending_.erase(0, 1);
  show(take_valid_text(pending_, false));
}

std::string Transcript::finish() {
  show(take_valid_text(pending_, true));
  std::string text = text_;
  show("\n");
  return text;
}

void Transcript::show(std::string more) {
  text_ += more;
  if (quiet_) return;
  // What a model writes must not steer the terminal.
  if (isatty(STDOUT_FILENO) == 1)
    std::erase_if(more, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  fmt::print("{}", more);
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
}

}  // namespace gptq
