#include "compiler/toolchain/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/version.hpp>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

#include "target/affinity.h"

#define BOOST_PROCESS_USE_STD_FS
// Boost looks for vfork in POSIX, which dropped it. Linux keeps it.
#define BOOST_POSIX_HAS_VFORK 1  // NOLINT(cppcoreguidelines-macro-usage)
#if BOOST_VERSION >= 108800
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/posix.hpp>
namespace bp = boost::process::v1;
#else
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/posix.hpp>
namespace bp = boost::process;
#endif

namespace aoe::toolchain {
namespace {

/// How often a wait looks at the child itself. The end of its output cannot be relied on, as a
/// grandchild may hold that open.
constexpr int kWatchMs = 40;

int wait_ms(const Deadline& deadline) {
  return static_cast<int>(std::min<double>(kWatchMs, std::ceil(deadline.left_s() * 1e3)));
}

/// Keeps a descriptor off 0, 1 and 2, which are free in a process started with them closed.
int above_standard(int descriptor) {
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  const int moved = ::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(descriptor);
  return moved;
}

/// Runs between vfork and exec, so it makes system calls only.
struct ChildSetup : bp::detail::handler {
  int channel = -1;
  int errors = -1;
  char** variables = nullptr;
  target::CoreSet cores = target::job_cores();

  template <class Executor>
  void on_setup(Executor& executor) const {
    executor.env = variables;
  }

  template <class Executor>
  void on_exec_setup(Executor& /*executor*/) const {
    ::setpgid(0, 0);
    cores.apply();
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // A scheduler signals every process of a job, and the parent needs this one to save its work.
    ::signal(SIGTERM, SIG_IGN);
    const rlimit no_core{0, 0};
    ::setrlimit(RLIMIT_CORE, &no_core);
    ::dup2(channel, STDIN_FILENO);
    ::dup2(channel, STDOUT_FILENO);
    ::dup2(errors, STDERR_FILENO);
#ifdef SYS_close_range
    ::syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
#endif
  }
};

std::vector<std::string> child_environment(const Command& command) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!command.variables.contains(name)) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : command.variables) {
    entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

int spawn(const Command& command, int channel, int errors) {
  std::vector<std::string> entries = child_environment(command);
  std::vector<char*> variables(entries.size() + 1, nullptr);
  std::ranges::transform(entries, variables.begin(), [](std::string& e) { return e.data(); });
  ChildSetup setup;
  setup.channel = channel;
  setup.errors = errors;
  setup.variables = variables.data();
  // A fork would copy a training process's page tables, and make it fault on every page again.
  bp::child child(bp::exe = command.arguments.front(),
                  bp::args = std::vector(command.arguments.begin() + 1, command.arguments.end()),
                  setup, bp::posix::use_vfork);
  child.detach();  // Boost's own timed waits replace the SIGCHLD handler, which is not ours.
  return child.id();
}

std::int64_t resident_bytes(int pid) {
  std::int64_t size = 0;
  std::int64_t resident = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid)) >> size >> resident;
  return resident * ::sysconf(_SC_PAGESIZE);
}

/// A compiler puts the cause first, and Python puts it last.
std::string read_errors(int file) {
  constexpr off_t kPart = 1000;
  const auto read_at = [&](off_t offset, off_t count) {
    std::string part(static_cast<std::size_t>(count), '\0');
    const ssize_t got = ::pread(file, part.data(), part.size(), offset);
    part.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    return part;
  };
  const off_t size = ::lseek(file, 0, SEEK_END);
  std::string text = size <= 2 * kPart
                         ? read_at(0, 2 * kPart)
                         : read_at(0, kPart) + "\n...\n" + read_at(size - kPart, kPart);
  text.erase(text.find_last_not_of(" \n") + 1);
  return text;
}

}  // namespace

std::string Ending::describe() const {
  std::string text = fmt::format("exited with status {}", code);
  if (cause == Cause::Signal) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's buffer is per thread.
    text = fmt::format("was killed by signal {} ({})", code, ::strsignal(code));
  }
  if (cause == Cause::Deadline) text = "ran past its time limit";
  if (cause == Cause::Memory) text = "passed its memory limit";
  return errors.empty() ? text : text + ": " + errors;
}

Process::Process(const Command& command) {
  // Unlike a pipe, a socket can be written without the risk of SIGPIPE. Errors go to a file, which
  // never fills up and blocks the child.
  std::array<int, 2> ends{-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  channel_ = above_standard(ends[0]);
  const int far_end = above_standard(ends[1]);
  errors_ = above_standard(::memfd_create("aoe-stderr", MFD_CLOEXEC));
  try {
    if (channel_ < 0 || far_end < 0 || errors_ < 0) {
      throw std::system_error(errno, std::generic_category());
    }
    pid_ = spawn(command, far_end, errors_);
  } catch (const std::system_error& error) {
    for (const int descriptor : {channel_, far_end, errors_}) ::close(descriptor);
    throw std::system_error(error.code(), "cannot start " + command.arguments.front());
  }
  ::close(far_end);
}

Process::~Process() {
  if (!ending_) reap(Ending::Cause::Deadline);
  ::close(channel_);
  ::close(errors_);
}

void Process::write_line(std::string_view line, const Deadline& deadline) {
  const std::string text = std::string(line) + '\n';
  for (std::string_view rest = text; !rest.empty() && !ending_;) {
    const ssize_t sent = ::send(channel_, rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      rest.remove_prefix(static_cast<std::size_t>(sent));
      continue;
    }
    if ((errno != EAGAIN && errno != EINTR) || deadline.passed()) return;
    pollfd writable{channel_, POLLOUT, 0};
    ::poll(&writable, 1, wait_ms(deadline));
    watch();
  }
}

std::optional<std::string> Process::read_line(const Deadline& deadline) {
  for (bool last_try = false;;) {
    if (const std::size_t end = received_.find('\n'); end != std::string::npos) {
      std::string line = received_.substr(0, end);
      received_.erase(0, end + 1);
      return line;
    }
    if (last_try) return std::nullopt;
    const bool was_over = ended();
    const bool got_some = receive(was_over ? 0 : wait_ms(deadline));
    if (!got_some) watch();
    last_try = (was_over && !got_some) || (deadline.passed() && was_over == ended());
  }
}

Ending Process::finish(const Deadline& deadline) {
  while (read_line(deadline) && !deadline.passed()) {
  }
  if (!ending_) reap(Ending::Cause::Deadline);
  return ending_.value_or(Ending{});
}

bool Process::receive(int wait_ms) {
  if (channel_closed_) {
    if (wait_ms > 0) ::usleep(200);  // The child is on its way out.
    return false;
  }
  pollfd readable{channel_, POLLIN, 0};
  if (::poll(&readable, 1, wait_ms) <= 0) return false;
  std::array<char, 16384> block{};
  const ssize_t count = ::recv(channel_, block.data(), block.size(), MSG_DONTWAIT);
  if (count > 0) received_.append(block.data(), static_cast<std::size_t>(count));
  channel_closed_ = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  return count > 0;
}

void Process::watch() {
  if (ending_) return;
  // The child is left a zombie, so that no other process can have its id when its group is killed.
  siginfo_t info{};
  if (::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
    // A host that ignores SIGCHLD loses its children's statuses. Callers check their results.
    ending_ = Ending{.errors = read_errors(errors_)};
  } else if (info.si_pid != 0) {
    reap(std::nullopt);
  } else if (memory_limit_bytes_ > 0 && resident_bytes(pid_) > memory_limit_bytes_) {
    reap(Ending::Cause::Memory);
  }
}

void Process::reap(std::optional<Ending::Cause> killed_for) {
  // Where vfork is a fork, as under emulators and sanitizers, the child may have no group yet.
  ::kill(pid_, SIGKILL);
  ::kill(-pid_, SIGKILL);
  int status = 0;
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  const bool signalled = WIFSIGNALED(status);
  ending_ = Ending{killed_for.value_or(signalled ? Ending::Cause::Signal : Ending::Cause::Exit),
                   signalled ? WTERMSIG(status) : WEXITSTATUS(status), read_errors(errors_)};
}

std::optional<std::filesystem::path> find_program(const std::string& name,
                                                  const std::string& search_path) {
  const auto runnable = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) {
    if (runnable(name)) return std::filesystem::absolute(name);
    return std::nullopt;
  }
  std::istringstream folders(search_path.empty() ? "/usr/local/bin:/usr/bin:/bin" : search_path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path path = std::filesystem::path(folder) / name;
    if (runnable(path)) return std::filesystem::absolute(path);
  }
  return std::nullopt;
}

}  // namespace aoe::toolchain
