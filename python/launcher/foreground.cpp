#include "python/launcher/foreground.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

namespace aoe::launcher {

// NOLINTBEGIN(concurrency-mt-unsafe): these commands start no thread.
int run_in_foreground(const toolchain::Command& command) {
  for (const auto& [name, value] : command.variables) ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = command.arguments;
  std::vector<char*> arguments(words.size() + 1, nullptr);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

  sigset_t awaited{};
  sigset_t before{};
  for (const int signal : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
    ::sigaddset(&awaited, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &awaited, &before);
  posix_spawnattr_t attributes{};
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &before);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error =
      ::posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    throw std::invalid_argument(
        fmt::format("cannot run {}: {}. Give a command such as python train.py{}.", words[0],
                    std::generic_category().message(error),
                    words[0].find(' ') == std::string::npos ? "" : ", without quotes"));
  }

  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t received{};
    const int signal = ::sigwaitinfo(&awaited, &received);
    // The terminal's signals reach the child by themselves.
    if (signal > 0 && signal != SIGCHLD && received.si_code != SI_KERNEL) ::kill(child, signal);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace aoe::launcher
