#include "tools/cli/print.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <system_error>

namespace aoe::cli {
namespace {

/// The `errno` of the first failure to write to standard output.
int print_failure = 0;

}  // namespace

void prepare_output() {
  // With a handler, a write past `ulimit -f` fails like any other. Children would inherit SIG_IGN.
  std::signal(SIGXFSZ, [](int) {});
  // If a standard stream is closed, the next file opened gets its number, and so our messages.
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(standard, F_GETFD) < 0) ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  }
}

void print(const std::string& text) {
  const bool written =
      std::fputs(support::escape_controls(text).c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
  if (!written && print_failure == 0) print_failure = errno;
}

void print_error(const std::string& text) {
  std::fputs(support::escape_controls(text).c_str(), stderr);
}

void check_printed() {
  if (print_failure == 0) return;
  throw std::runtime_error(fmt::format("cannot write to standard output: {}.",
                                       std::generic_category().message(print_failure)));
}

}  // namespace aoe::cli
