#include "tuner/user/run_command.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <fstream>
#include <system_error>
#include <vector>

#include "compiler/toolchain/system_calls.h"
#include "support/descriptor.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;
using Cause = toolchain::ProcessResult::Cause;

constexpr int kCannotStart = 127;

/// Drops all but that many bytes at each end.
void shorten(std::string& text, std::size_t kept) {
  if (text.size() > 3 * kept) text.replace(kept, text.size() - 2 * kept, "\n...\n");
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

struct Start {
  const char* program;
  const char* folder;
  std::vector<char*> arguments;
  std::vector<char*> environment;
  int output;
  volatile int error = 0;  ///< The child shares our memory until its exec, and sets this.
};

/// Runs between vfork and exec, so it makes system calls only.
[[noreturn]] void become_command(Start& start) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Orphans then stay its descendants, so that `kill_descendants` finds them.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::signal(SIGPIPE, SIG_DFL);
  ::signal(SIGXFSZ, SIG_DFL);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  ::dup2(start.output, STDOUT_FILENO);
  ::dup2(start.output, STDERR_FILENO);
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  ::syscall(toolchain::kCloseRange, STDERR_FILENO + 1, ~0U, 0);
  if (::chdir(start.folder) == 0) {
    ::execve(start.program, start.arguments.data(), start.environment.data());
  }
  start.error = errno;
  ::_exit(kCannotStart);
}

/// A fork would copy our page tables, which takes longer than a short command does.
[[gnu::noinline]] pid_t start_command(Start& start) {
  // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork, bugprone-unsafe-functions)
  const pid_t child = ::vfork();
  if (child == 0) become_command(start);  // NOLINT(clang-analyzer-unix.Vfork)
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  return child;
}

/// Also those that left its process group. Each is stopped first, so that it starts no more.
void kill_descendants(pid_t root) {
  std::vector<pid_t> found{root};
  for (std::size_t i = 0; i < found.size(); ++i) {
    ::kill(found[i], SIGSTOP);
    std::error_code error;
    for (fs::directory_iterator thread(fmt::format("/proc/{}/task", found[i]), error), end;
         thread != end; thread.increment(error)) {
      std::ifstream children(thread->path() / "children");
      for (pid_t child = 0; children >> child;) found.push_back(child);
    }
  }
  for (const pid_t process : found) ::kill(process, SIGKILL);
}

/// Leaves it a zombie, so that no other process can have its id when its group is killed.
bool has_exited(pid_t child) {
  siginfo_t info{};
  return ::waitid(P_PID, static_cast<id_t>(child), &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

/// Reads what is there, without waiting. Closes the pipe at its end.
void drain(support::Descriptor& pipe, std::string& output) {
  std::array<char, 65536> block;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  constexpr int kMostBlocks = 32;
  for (int i = 0; pipe && i < kMostBlocks; ++i) {
    const ssize_t count = ::read(pipe.number(), block.data(), block.size());
    if (count < 0) break;
    if (count == 0) pipe = support::Descriptor();
    output.append(block.data(), static_cast<std::size_t>(count));
  }
  shorten(output, std::size_t{1} << 20U);
}

/// Returns false if the deadline passed first.
bool wait_for_exit(pid_t child, support::Descriptor& pipe, std::string& output,
                   const support::Deadline& deadline) {
  // This wakes us at the moment of the exit. Before Linux 5.3 we poll.
  const support::Descriptor exit_event(
      static_cast<int>(::syscall(toolchain::kPidfdOpen, child, 0)));
  while (!has_exited(child)) {
    if (deadline.passed()) return false;
    std::array<pollfd, 2> events{{{pipe.number(), POLLIN, 0}, {exit_event.number(), POLLIN, 0}}};
    const double longest_ms = exit_event || pipe ? 40 : 1;
    ::poll(events.data(), events.size(),
           static_cast<int>(std::min(longest_ms, std::ceil(deadline.left_s() * 1e3))));
    drain(pipe, output);
  }
  return true;
}

}  // namespace

CommandResult run_command(const toolchain::Command& command, const fs::path& folder,
                          const std::string& search_path, const support::Deadline& deadline) {
  const std::string& name = command.arguments.front();
  const std::optional<fs::path> program = name.find('/') != std::string::npos
                                              ? fs::path(name)
                                              : toolchain::find_program(name, search_path);
  if (!program) return {{Cause::Exit, kCannotStart, name + " is not on PATH"}};
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  support::Descriptor pipe(ends[0]);
  support::Descriptor sink(ends[1]);
  ::fcntl(pipe.number(), F_SETFL, O_NONBLOCK);
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = environment_with(command.variables);
  Start start{program->c_str(), folder.c_str(), pointers_to(arguments), pointers_to(environment),
              sink.number()};

  CommandResult result;
  const double start_s = support::now_s();
  const pid_t child = start_command(start);
  sink = support::Descriptor();
  const bool exited = wait_for_exit(child, pipe, result.output, deadline);
  result.seconds = support::now_s() - start_s;
  if (!exited) kill_descendants(child);
  ::kill(-child, SIGKILL);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  drain(pipe, result.output);
  if (start.error != 0) {
    result.output =
        fmt::format("cannot start {}: {}", name, std::generic_category().message(start.error));
  }

  toolchain::ProcessResult& ending = result.ending;
  ending = WIFSIGNALED(status) ? toolchain::ProcessResult{Cause::Signal, WTERMSIG(status)}
                               : toolchain::ProcessResult{Cause::Exit, WEXITSTATUS(status)};
  if (!exited) ending.cause = Cause::Deadline;
  ending.errors = result.output.substr(0, result.output.find_last_not_of(" \n") + 1);
  shorten(ending.errors, 1000);
  return result;
}

}  // namespace aoe::tuner
