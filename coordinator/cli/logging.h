#pragma once

#include <string>

namespace gptq {

/// Sends the log to standard error. Ranks other than the root report only what ends the job.
void start_logging(bool is_root);

/// Waits, a second at most, until a pipe's reader has taken the log. If it is amid a long one when the result comes,
/// Open MPI 5.0's mpirun moves parts of lines from either stream to the other.
void await_log_reader();

/// Whether the log goes to a terminal.
bool is_terminal();
/// What removes a progress line from the terminal, or nothing if there is none.
std::string_view erase_line();
/// Writes the text to standard error as it is, with no line end added.
void write_to_log(const std::string& text);

}  // namespace gptq
