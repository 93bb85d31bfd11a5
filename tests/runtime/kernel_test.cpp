#include "runtime/kernel.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <fstream>
#include <thread>
#include <vector>

#include "compiler/toolchain/compiler.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"

namespace aoe::runtime {
namespace {

constexpr std::int64_t kCount = 1001;

// Each stage reads all that the one before wrote, so any task that is lost, repeated or early
// changes the result. The third stage is empty, and the fourth has one task.
const Kernel& staged_kernel() {
  static const Kernel kernel = toolchain::compile_kernel(fmt::format(R"(
struct call {{ void* const* buffers; const float* scalars; long *prepared, *shared, *fault; }};
enum {{ N = {} }};
const long aoe_kernel[] = {{1, 8 * N, 8 * (N + 1), 8, 1, 5, N, N, 0, 1, N}};
void aoe_run(const struct call* c, long stage, long task, volatile long* local) {{
  const long* in = c->buffers[0];
  long* out = c->buffers[1];
  if (((long)local | (long)c->shared | (long)c->prepared) % 64 || in[task] < 0) *c->fault = 1;
  *local = task;
  if (stage == 0) c->prepared[task] = 2 * in[task];
  if (stage == 1) c->shared[task] = c->prepared[N - 1 - *local];
  if (stage == 3) {{
    c->shared[N] = 0;
    for (long i = 0; i < N; ++i) c->shared[N] += c->shared[i];
  }}
  if (stage == 4) out[task] += c->shared[N] + *local * (long)c->scalars[0];
}})",
                                                                     kCount));
  return kernel;
}

struct Call {
  explicit Call(std::int64_t value) : in(kCount, value) {}

  [[nodiscard]] bool gives_right_result(Threading threading, std::int64_t value,
                                        const Memory* prepared = nullptr) {
    const float scalar = 3;
    if (!staged_kernel().run(buffers.data(), &scalar, threading, prepared)) return false;
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (out[i] != 2 * value * kCount + 3 * static_cast<std::int64_t>(i)) return false;
    }
    return true;
  }

  std::vector<std::int64_t> in;
  std::vector<std::int64_t> out = std::vector<std::int64_t>(kCount);
  std::array<void*, 2> buffers{in.data(), out.data()};
};

bool runs_right(Threading threading, int times) {
  for (int value = 0; value < times; ++value) {
    if (!Call(value).gives_right_result(threading, value)) return false;
  }
  return true;
}

TEST_CASE("stages run in order at any thread count, oversubscribed too") {
  const Pool pool = GENERATE(Pool::Tbb, Pool::OpenMp);
  const int threads = GENERATE(1, 2, 3, 16);
  CHECK(runs_right({pool, threads}, 20));
}

TEST_CASE("prepared constants are used in place of the inputs") {
  const Threading threading{Pool::Tbb, 2};
  const Memory prepared = staged_kernel().prepare(Call(7).buffers.data(), threading);
  CHECK(runs_right(threading, 2));
  CHECK(Call(1).gives_right_result(threading, 7, &prepared));
}

TEST_CASE("a fault is reported") {
  const float scalar = 0;
  CHECK_FALSE(staged_kernel().run(Call(-1).buffers.data(), &scalar, {Pool::Tbb, 2}));
}

TEST_CASE("several threads run one kernel at once") {
  const Pool pool = GENERATE(Pool::Tbb, Pool::OpenMp);
  std::atomic<int> right{0};
  std::array<std::thread, 3> callers;
  for (auto& caller : callers)
    caller = std::thread([&] { right += int{runs_right({pool, 2}, 20)}; });
  for (auto& caller : callers) caller.join();
  CHECK(right == 3);
}

TEST_CASE("a pool that gives fewer threads than asked still finishes") {
  // OpenMP gives a nested region one thread.
  std::atomic<int> wrong{0};
  run_team(
      {Pool::OpenMp, 2},
      [](void* count, int /*slot*/) {
        *static_cast<std::atomic<int>*>(count) += int{!runs_right({Pool::OpenMp, 4}, 3)};
      },
      &wrong);
  CHECK(wrong == 0);
}

TEST_CASE("a forked child runs kernels") {
  const Pool pool = GENERATE(Pool::Tbb, Pool::OpenMp);
  REQUIRE(runs_right({pool, 2}, 2));
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(30);
    ::_exit(runs_right({pool, 2}, 2) ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a file that is not a kernel is refused") {
  const TempFolder folder;
  std::ofstream(folder.path() / "text.so") << "not a library";
  CHECK_THROWS_WITH(Kernel(folder.path() / "text.so"), mentions("cannot load"));
  CHECK_THROWS_WITH(
      toolchain::compile_kernel("const long aoe_kernel[6] = {99}; void aoe_run(void) {}"),
      mentions("ABI version"));
}

}  // namespace
}  // namespace aoe::runtime
