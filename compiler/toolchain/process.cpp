#include "compiler/toolchain/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/version.hpp>
#include <cerrno>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

#include "compiler/toolchain/system_calls.h"
#include "support/descriptor.h"
#include "target/affinity.h"

#define BOOST_PROCESS_USE_STD_FS
// Boost looks for vfork in POSIX, which dropped it. Linux keeps it.
#define BOOST_POSIX_HAS_VFORK 1  // NOLINT(cppcoreguidelines-macro-usage)
#if BOOST_VERSION >= 108800
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/env.hpp>
#include <boost/process/v1/environment.hpp>
#include <boost/process/v1/error.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/extend.hpp>
#include <boost/process/v1/io.hpp>
#include <boost/process/v1/pipe.hpp>
#include <boost/process/v1/posix.hpp>
#include <boost/process/v1/search_path.hpp>
namespace bp = boost::process::v1;
#else
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/env.hpp>
#include <boost/process/environment.hpp>
#include <boost/process/error.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/extend.hpp>
#include <boost/process/io.hpp>
#include <boost/process/pipe.hpp>
#include <boost/process/posix.hpp>
#include <boost/process/search_path.hpp>
namespace bp = boost::process;
#endif

namespace aoe::toolchain {
namespace {

/// How often a wait checks whether the child has exited. End-of-file on its output is not enough,
/// as a grandchild may hold the pipe open.
constexpr int kCheckChildMs = 40;

int wait_ms(const support::Deadline& deadline) {
  return static_cast<int>(std::min<double>(kCheckChildMs, std::ceil(deadline.left_s() * 1e3)));
}

/// Takes the result of a call that opens a descriptor, and moves it off 0, 1 and 2, which are free
/// in a process that was started with them closed.
support::Descriptor above_standard(int descriptor) {
  support::Descriptor owned(descriptor);
  if (owned && descriptor <= STDERR_FILENO) {
    owned = support::Descriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }
  if (!owned) throw std::system_error(errno, std::generic_category());
  return owned;
}

/// Boost's default pipe lacks close-on-exec, and would leak into other threads' children.
bp::pipe private_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  support::Descriptor sink(ends[1]);
  support::Descriptor source = above_standard(ends[0]);
  sink = above_standard(sink.release());
  return bp::pipe(source.release(), sink.release());
}

bool is_ready(int descriptor, short event, int timeout_ms) {
  pollfd wanted{descriptor, event, 0};
  return ::poll(&wanted, 1, timeout_ms) > 0;
}

struct ChildSetup : bp::extend::handler {
  target::CoreSet cores = target::job_cores();

  /// Runs between vfork and exec, so it makes system calls only.
  template <class Executor>
  void on_exec_setup(Executor& /*executor*/) const {
    ::setpgid(0, 0);
    cores.apply();
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // A job scheduler sends SIGTERM to every process, and the parent needs its child to save its
    // work.
    ::signal(SIGTERM, SIG_IGN);
    const rlimit no_core{0, 0};
    ::setrlimit(RLIMIT_CORE, &no_core);
    ::syscall(kCloseRange, STDERR_FILENO + 1, ~0U, 0);
  }

  /// Boost only polls a child whose exec failed, and so may leave a zombie.
  template <class Executor>
  void on_error(Executor& executor, const std::error_code& /*error*/) const {
    if (executor.pid > 0) ::waitpid(executor.pid, nullptr, 0);
  }
};

std::int64_t resident_bytes(int pid) {
  std::int64_t size = 0;
  std::int64_t resident = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid)) >> size >> resident;
  return resident * ::sysconf(_SC_PAGESIZE);
}

/// Keeps the start and the end of a long text: a compiler prints the cause first, and Python last.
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

std::string ProcessResult::describe() const {
  std::string text = fmt::format("exited with status {}", code);
  if (cause == Cause::Signal) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's buffer is per thread.
    text = fmt::format("was killed by signal {} ({})", code, ::strsignal(code));
  }
  if (cause == Cause::Deadline) text = "ran past its time limit";
  if (cause == Cause::Memory) text = "passed its memory limit";
  return errors.empty() ? text : text + ": " + errors;
}

struct Process::Streams {
  bp::pipe input = private_pipe();
  /// We keep the child's end of `input` open too, so that a write never raises SIGPIPE.
  support::Descriptor input_reader =
      above_standard(::fcntl(input.native_source(), F_DUPFD_CLOEXEC, 0));
  bp::pipe output = private_pipe();
  /// A file in memory and not a pipe, so that it never fills up and blocks the child.
  support::Descriptor errors = above_standard(::memfd_create("aoe-stderr", MFD_CLOEXEC));
};

Process::Process(const Command& command) try : streams_(std::make_unique<Streams>()) {
  bp::environment variables = boost::this_process::environment();
  for (const auto& [name, value] : command.variables) variables[name] = value;
  std::error_code error;
  // A fork would copy a training process's page tables, and make it fault on every page again.
  bp::child child(bp::exe = command.arguments.front(),
                  bp::args = std::vector(command.arguments.begin() + 1, command.arguments.end()),
                  variables, (bp::std_in < streams_->input), (bp::std_out > streams_->output),
                  bp::posix::fd.bind(STDERR_FILENO, streams_->errors.number()), ChildSetup{},
                  bp::posix::use_vfork, error);
  if (error) throw std::system_error(error);
  child.detach();  // Boost's timed waits would replace the host program's SIGCHLD handler.
  pid_ = child.id();
} catch (const std::system_error& error) {
  throw std::system_error(error.code(), "cannot start " + command.arguments.front());
}

Process::~Process() {
  if (!result_) reap(ProcessResult::Cause::Deadline);
}

void Process::write_line(std::string_view line, const support::Deadline& deadline) {
  const std::string text = std::string(line) + '\n';
  for (std::string_view rest = text; !rest.empty() && !result_;) {
    if (is_ready(streams_->input.native_sink(), POLLOUT, wait_ms(deadline))) {
      // A pipe that is ready takes PIPE_BUF bytes without blocking.
      const auto size = static_cast<int>(std::min<std::size_t>(rest.size(), PIPE_BUF));
      rest.remove_prefix(static_cast<std::size_t>(streams_->input.write(
          rest.data(), size)));  // NOLINT(bugprone-suspicious-stringview-data-usage)
    } else if (deadline.passed()) {
      return;
    } else if (!receive(0)) {  // The child may be blocked on its own output.
      check_child();
    }
  }
}

std::optional<std::string> Process::read_line(const support::Deadline& deadline) {
  for (bool last_try = false;;) {
    if (const std::size_t end = received_.find('\n'); end != std::string::npos) {
      std::string line = received_.substr(0, end);
      received_.erase(0, end + 1);
      return line;
    }
    if (last_try) return std::nullopt;
    const bool had_ended = ended();
    const bool got_some = receive(had_ended ? 0 : wait_ms(deadline));
    if (!got_some) check_child();
    last_try = (had_ended && !got_some) || (deadline.passed() && had_ended == ended());
  }
}

ProcessResult Process::finish(const support::Deadline& deadline) {
  while (read_line(deadline) && !deadline.passed()) {
  }
  if (!result_) reap(ProcessResult::Cause::Deadline);
  return result_.value_or(ProcessResult{});
}

bool Process::receive(int wait_ms) {
  if (output_closed_) {
    if (wait_ms > 0) ::usleep(200);  // The child has closed its output, so it is about to exit.
    return false;
  }
  if (!is_ready(streams_->output.native_source(), POLLIN, wait_ms)) return false;
  std::array<char, 65536> block{};
  const int count = streams_->output.read(block.data(), block.size());
  received_.append(block.data(), static_cast<std::size_t>(count));
  output_closed_ = count == 0;
  return count > 0;
}

void Process::check_child() {
  if (result_) return;
  // The child is left a zombie, so that no other process can have its id when its group is killed.
  siginfo_t info{};
  if (::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
    // A host program that ignores SIGCHLD loses its children's exit statuses. Callers still check
    // what the child produced.
    result_ = ProcessResult{.errors = read_errors(streams_->errors.number())};
  } else if (info.si_pid != 0) {
    reap(std::nullopt);
  } else if (memory_limit_bytes_ > 0 && resident_bytes(pid_) > memory_limit_bytes_) {
    reap(ProcessResult::Cause::Memory);
  }
}

void Process::reap(std::optional<ProcessResult::Cause> killed_for) {
  // Where vfork is a fork, as under emulators and sanitizers, the child may have no group yet.
  ::kill(pid_, SIGKILL);
  ::kill(-pid_, SIGKILL);
  int status = 0;
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  const bool signalled = WIFSIGNALED(status);
  result_ = ProcessResult{
      killed_for.value_or(signalled ? ProcessResult::Cause::Signal : ProcessResult::Cause::Exit),
      signalled ? WTERMSIG(status) : WEXITSTATUS(status), read_errors(streams_->errors.number())};
}

std::optional<std::filesystem::path> find_program(const std::string& name,
                                                  const std::string& search_path) {
  std::vector<std::filesystem::path> folders;
  std::istringstream listed(search_path.empty() ? "/usr/local/bin:/usr/bin:/bin" : search_path);
  for (std::string folder; std::getline(listed, folder, ':');) folders.emplace_back(folder);
  if (name.find('/') != std::string::npos) folders.assign(1, "");
  const std::filesystem::path found = bp::search_path(name, folders);
  return found.empty() ? std::nullopt : std::optional(std::filesystem::absolute(found));
}

}  // namespace aoe::toolchain
