#include "compiler/toolchain/process.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <system_error>

#include "support/descriptor.h"
#include "support/read_file.h"
#include "tests/catch.h"

namespace aoe::toolchain {
namespace {

Command shell(const std::string& script) { return {{"/bin/sh", "-c", script}}; }
support::Deadline long_deadline() { return support::Deadline{}.within(60); }

TEST_CASE("arguments and variables arrive as they are") {
  const std::string odd = "a b 'c' \"d\" $HOME; ë";
  Process process({{"/bin/sh", "-c", R"(printf '%s\n' "$0" "$ODD")", odd}, {{"ODD", odd}}});
  CHECK(process.read_line(long_deadline()) == odd);
  CHECK(process.read_line(long_deadline()) == odd);
  CHECK_FALSE(process.read_line(long_deadline()));
  CHECK(process.finish(long_deadline()).succeeded());
}

TEST_CASE("lines are written to a child and read back") {
  Process process({{"/bin/cat"}});
  CHECK_FALSE(process.read_line(support::Deadline{}.within(0)));
  for (const std::string& line : {std::string("one"), std::string(500000, 'x')}) {
    process.write_line(line, long_deadline());
    CHECK(process.read_line(long_deadline()) == line);
  }
  CHECK_FALSE(process.ended());
}

TEST_CASE("the result says how the child ended") {
  CHECK(Process(shell("echo why >&2; exit 3")).finish(long_deadline()).describe() ==
        "exited with status 3: why");
  const ProcessResult crash = Process(shell("kill -SEGV $$")).finish(long_deadline());
  CHECK(crash.cause == ProcessResult::Cause::Signal);
  CHECK(crash.code == SIGSEGV);
  CHECK(Process(shell("sleep 600")).finish(support::Deadline{}.within(0.05)).cause ==
        ProcessResult::Cause::Deadline);
  CHECK(Process(shell("yes")).finish(support::Deadline{}.within(0.05)).cause ==
        ProcessResult::Cause::Deadline);

  Process greedy(shell("sleep 600"));
  greedy.limit_memory(1);
  CHECK(greedy.finish(long_deadline()).cause == ProcessResult::Cause::Memory);
}

TEST_CASE("a grandchild that holds the output open is not waited for") {
  CHECK(Process(shell("sleep 600 & exit 0")).finish(long_deadline()).succeeded());
}

TEST_CASE("a grandchild is killed along with its parent") {
  const std::string stat = [] {
    Process process(shell("sleep 600 & echo $!; wait"));
    return "/proc/" + process.read_line(long_deadline()).value() + "/stat";
  }();
  const auto alive = [&] {
    const std::string status = support::read_file(stat);
    return !status.empty() && status.find(") Z") == std::string::npos;
  };
  for (const support::Deadline deadline = support::Deadline{}.within(10);
       alive() && !deadline.passed();)
    ::usleep(1000);
  CHECK_FALSE(alive());
}

TEST_CASE("no descriptor leaks into a child, and a failed start leaves no descriptor or zombie") {
  const auto open_files = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const support::Descriptor inheritable(::open("/dev/null", O_RDONLY));
  const auto before = open_files();
  CHECK(Process(shell("test ! -e /proc/$$/fd/" + std::to_string(inheritable.number())))
            .finish(long_deadline())
            .succeeded());
  CHECK_THROWS(Process({{"/no/such/program"}}));
  CHECK(open_files() == before);
  CHECK(::waitpid(-1, nullptr, WNOHANG) == -1);
}

TEST_CASE("writing to a dead child is harmless") {
  Process process(shell("exit 0"));
  process.write_line(std::string(1 << 20, 'x'), long_deadline());
  CHECK_FALSE(process.read_line(long_deadline()));
  CHECK(process.ended());
}

TEST_CASE("a cancelled deadline has passed") {
  const std::atomic<bool> cancelled{true};
  CHECK(Process(shell("sleep 600")).finish({.cancelled = &cancelled}).cause ==
        ProcessResult::Cause::Deadline);
}

TEST_CASE("a missing program is an error that names it") {
  CHECK_THROWS_WITH(Process({{"/no/such/program"}}), mentions("/no/such/program"));
  CHECK_FALSE(find_program("no-such-program", "/bin"));
  CHECK(find_program("sh", "/no/such/folder:/bin") == "/bin/sh");
}

}  // namespace
}  // namespace aoe::toolchain
