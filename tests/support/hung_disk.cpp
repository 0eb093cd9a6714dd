// Preloaded into a program, this never returns from syncing a file whose path holds the text in HUNG_FILE.

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" [[gnu::visibility("default")]] int fsync(int fd) {
  std::array<char, 32> link{};
  std::array<char, 4096> path{};
  const char* hung = std::getenv("HUNG_FILE");
  const bool has_path = std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", fd) > 0 &&
                        readlink(link.data(), path.data(), path.size() - 1) > 0;
  while (hung != nullptr && has_path && std::strstr(path.data(), hung) != nullptr) pause();
  return static_cast<int>(syscall(SYS_fsync, fd));
}
