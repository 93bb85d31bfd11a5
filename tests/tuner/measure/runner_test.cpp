#include "tuner/measure/runner.h"

#include <fmt/format.h>

#include "compiler/toolchain/compiler.h"
#include "tests/catch.h"
#include "tests/temp_folder.h"
#include "tuner/measure/statistics.h"
#include "tuner/measure/worker.h"

namespace aoe::tuner {
namespace {

using search::Failure;

/// Hand-written kernels for y = -x on 1,001 floats.
struct Negation {
  Negation() {
    graph::Subgraph subgraph;
    subgraph.output(subgraph.add(graph::Opcode::Neg, {subgraph.input(graph::contiguous({1001}))}),
                    {1});
    runner.select(subgraph, Problem::Purpose::Trials, {});
  }

  [[nodiscard]] std::filesystem::path build(const std::string& body, long scratch = 4004) const {
    const std::string source = fmt::format(R"(
struct call {{ float* const* buffers; const float* scalars; float *prepared, *shared; long* fault; }};
const long aoe_kernel[] = {{1, 0, {}, 0, 0, 1, 1}};
#define EACH for (long i = 0; i < 1001; ++i)
void aoe_run(const struct call* c) {{
  volatile float *x = c->buffers[0], *y = c->buffers[1], *shared = c->shared;
  {}
}})",
                                           scratch, body);
    return compiler.build({&source, 1}, folder.path()).front().library;
  }
  Measurement trial(const std::string& body) { return runner.trial(build(body), 1e-6, {}); }

  TempFolder folder;
  toolchain::Compiler compiler{support::read_environment(), target::host_chip().isa()};
  Runner runner{{{AOE_PROGRAM, kWorkerArgument}}, {{runtime::Pool::OpenMp, 2}, 1 << 30}, {}};
  std::string right = "EACH y[i] = -x[i];";
};

TEST_CASE_METHOD(Negation, "a bad candidate is a typed outcome, and costs only itself") {
  const std::vector<std::pair<std::string, Failure>> bad{
      {"__builtin_trap();", Failure::Crash},
      {"for (;;) y[0] = 0;", Failure::Timeout},
      {"EACH y[i] = -x[i] * 1.0001f;", Failure::WrongResult},
      {"EACH if (i != 500) y[i] = -x[i];", Failure::WrongResult},
      {right + "y[1001] = 0;", Failure::WrongResult},
      {right + "y[-1] = 0;", Failure::WrongResult},
      {right + "y[1100] = 0;", Failure::Crash},
      {right + "y[0] += 0 * x[1001];", Failure::WrongResult},
      {right + "x[0] = 0;", Failure::Crash},
      {right + "*c->fault = 1;", Failure::WrongResult},
  };
  const auto good = build(right);
  for (const auto& [body, failure] : bad) {
    CAPTURE(body);
    CHECK(trial(body).failure == failure);
    const Measurement next = runner.trial(good, 0, {});
    CHECK(next.ok());
    CHECK(next.seconds > 0);
  }
}

TEST_CASE_METHOD(Negation, "a candidate cannot pass on the scratch that another left") {
  CHECK(trial("EACH y[i] = shared[i] = -x[i];").ok());
  CHECK(trial("EACH y[i] = shared[i];").failure == Failure::WrongResult);
}

TEST_CASE_METHOD(Negation, "a candidate that wants too much memory is not run") {
  CHECK(runner.trial(build(right, 1L << 40), 0, {}).failure == Failure::OutOfMemory);
}

TEST_CASE_METHOD(Negation, "running out of time is not the candidate's failure") {
  const auto hanging = build("for (;;) y[0] = 0;");
  const Measurement cut = runner.trial(hanging, 0, support::Deadline{}.within(0.1));
  CHECK(cut.cancelled);
  CHECK_FALSE(cut.failure);
  CHECK(trial(right).ok());
}

TEST_CASE_METHOD(Negation, "a comparison gives every kernel every round") {
  const auto slow = build("for (int again = 0; again < 1000; ++again) " + right);
  const Measurement result = runner.compare({slow, build(right)}, {9, 0, 1e-3}, {});
  REQUIRE(result.rounds.size() == 2);
  CHECK(result.rounds[0].size() == 9);
  CHECK(result.rounds[1].size() == 9);
  CHECK(lower_quartile(result.rounds[1]) < lower_quartile(result.rounds[0]));
}

}  // namespace
}  // namespace aoe::tuner
