// The worker on a device. The stand-in for CUDA is tested through the programs, in test_devices.py.

#include "compiler/toolchain/compiler.h"
#include "runtime/device/device.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"
#include "tuner/measure/runner.h"
#include "tuner/measure/worker.h"

namespace aoe::tuner {

TEST_CASE("on a device too, a bad candidate is a typed outcome and costs only itself") {
  using search::Failure;
  const target::Chip chip = runtime::find_chip(target::GpuApi::OpenCl, 0);
  const TempFolder folder;
  const toolchain::Compiler compiler(support::read_environment(), chip);
  // Every candidate is one kernel for y = -x, and its number of blocks picks its fault. A driver
  // then compiles only once.
  const auto candidate = [&](std::int64_t blocks, const char* extra = "") {
    const std::string source = runtime::launch_text({.api = target::GpuApi::OpenCl,
                                                     .shared_bytes = 4,
                                                     .buffers = {{404, 4}, {404, 4, true}},
                                                     .stages = {{"negate", blocks}}}) +
                               R"(
#define POINTER(name) __global char* name##_base, long name##_offset
#define FLOATS(name) volatile __global float* name = (__global float*)(name##_base + name##_offset)
__kernel void negate(POINTER(x), POINTER(y), POINTER(p), POINTER(scratch), POINTER(fault)) {
  FLOATS(x); FLOATS(y); FLOATS(scratch); FLOATS(fault);
  const int mode = get_num_groups(0);
  if (get_group_id(0) > 0) return;
  for (int i = mode == 2; i < 101; ++i) y[i] = -x[i] * (mode == 3 ? 1.0005f : 1.0f);
  if (mode == 4) y[101] = 0;
  if (mode == 5) y[-1] = 0;
  if (mode == 6) y[0] += 0 * x[101];
  if (mode == 7) x[0] = 0;
  if (mode == 8) scratch[100] = 0;
  if (mode == 9) y[0] += 0 * scratch[0];
  if (mode == 10) fault[0] = 1;
  if (mode == 11) y[1L << 44] = 0;
  scratch[0] = 1;
})" + extra;
    return compiler.build({&source, 1}, folder.path()).front();
  };
  graph::Subgraph subgraph;
  subgraph.output(subgraph.add(graph::Opcode::Neg, {subgraph.input(graph::contiguous({101}))}),
                  {1});
  Runner runner{{{AOE_PROGRAM, kWorkerArgument}}, {.gpu = chip.gpu}, {}};
  runner.select(subgraph, Problem::Purpose::Trials, {});

  const auto good = candidate(1).library;
  for (std::int64_t mode = 2; mode <= 11; ++mode) {
    CAPTURE(mode);
    CHECK(runner.trial(candidate(mode).library, 1e-6, {}).failure ==
          (mode == 11 ? Failure::Crash : Failure::WrongResult));
    const Measurement next = runner.trial(good, 1e-6, {});
    CHECK(next.ok());
    CHECK(next.seconds > 0);
  }
  CHECK(runner.trial(candidate(3).library, 1e-6, {}, 1e-3).ok());
  CHECK(runner.time_memory({}).seconds > 0);
  CHECK_THAT(candidate(1, "\n#error on purpose\n").error, mentions("on purpose"));
}

}  // namespace aoe::tuner
