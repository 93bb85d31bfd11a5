#include "compiler/plan/plan.h"

#include <cstring>

#include "compiler/plan/arena.h"
#include "graph/reference/reference.h"
#include "search/moves.h"
#include "tests/catch.h"
#include "tests/graph/networks.h"
#include "tests/temp_folder.h"

namespace aoe::plan {
namespace {

using graph::contiguous;
using graph::Opcode;
using graph::ValueId;

/// Runs the graph twice on generated kernels, compares it with the reference, and gives the plan.
Plan check_program(const graph::Graph& graph, const graph::OptimizeOptions& options,
                   std::span<const PlannedKernel> known = {}) {
  static const TempFolder folder;
  support::Environment environment = support::read_environment();
  environment.cache_home = folder.path();
  const compiler::Target target{target::host_chip(), 2};
  Plan plan = make_plan(graph, options, {}, target, known);
  runtime::Program program =
      load(plan, target, {environment, target.chip.isa()}, {environment, target.chip.isa()});

  const graph::Inputs given = graph::sample_inputs(graph, 5);
  const std::vector<graph::Expected> expected = graph::reference(graph, given);
  const auto constant = [&](std::size_t i) {
    return graph.values[graph.inputs[i]].role == graph::Role::Constant;
  };
  for (std::size_t i = 0, weights = 0; i < given.buffers.size(); ++i) {
    if (!constant(i)) continue;
    program.constants[weights++].data = {reinterpret_cast<const char*>(given.buffers[i].data()),
                                         [](const char*) {}};
  }
  runtime::prepare(program, {.threads = 2});

  for (const int threads : {1, 3}) {
    std::vector<std::vector<std::byte>> buffers = given.buffers;
    std::vector<void*> inputs;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (!constant(i)) inputs.push_back(buffers[i].data());
    }
    std::vector<void*> outputs;
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      buffers.emplace_back(plan.outputs[i].span() * sizeof(float), std::byte{0xff});
      outputs.push_back(
          buffers[options.in_place.contains(i) ? options.in_place.at(i) : buffers.size() - 1]
              .data());
    }
    REQUIRE(runtime::run(program, inputs, outputs, {}, {.threads = threads}));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      CHECK(graph::relative_error(plan.outputs[i], outputs[i], expected[i]) < 1e-4);
    }
  }
  return plan;
}

TEST_CASE("random networks run as the reference does") {
  const char* rounds = std::getenv("AOE_TEST_ROUNDS");
  int checked = 0;
  for (int seed = 0; seed < 12 * (rounds != nullptr ? std::stoi(rounds) : 1); ++seed) {
    CAPTURE(seed);
    const graph::Network g = graph::random_network(seed, 9);
    if (g.outputs.empty()) continue;
    check_program(g, {.level = 1 + seed % 3, .free_outputs = {static_cast<std::size_t>(seed % 3)}});
    ++checked;
  }
  CHECK(checked >= 10);
}

TEST_CASE("a deep network reuses its memory, and its identical layers share a kernel") {
  graph::Network g;
  ValueId x = g.input(graph::channels_last({1, 8, 4, 4}));
  for (int layer = 0; layer < 8; ++layer) x = g.add(Opcode::Tanh, {g.norm(g.conv(x, 8, 1))});
  g.output(x, graph::channels_last({1, 8, 4, 4}).strides);
  const Plan plan = check_program(g, {});
  CHECK(plan.program.arena_bytes == 2 * 8 * 4 * 4 * sizeof(float));
  CHECK(plan.program.steps.size() == 8);
  CHECK(std::ranges::count_if(plan.entries,
                              [](const PlannedKernel& entry) { return entry.calls > 0; }) == 1);
}

TEST_CASE("a residual sum overwrites its operand, unless the kernel needs that later") {
  const graph::Dims shape{1, 40, 7, 9};
  graph::Network g;
  ValueId x = g.conv(g.input(graph::channels_last(shape)), 40, 1);
  x = g.add(Opcode::Add, {g.conv(g.conv(x, 40, 1), 40, 1), x});
  x = g.add(Opcode::Add, {g.conv(x, 40, 1), x});
  g.output(g.conv(x, 40, 1), graph::channels_last(shape).strides);
  const Plan plan = check_program(g, {});
  const auto block = [&](std::size_t step) {
    return plan.program.steps[step].buffers.back().index;
  };
  CHECK(block(2) == block(0));
  CHECK(block(3) != block(2));

  search::Random random(1);
  for (int round = 0; round < 6; ++round) {
    std::vector<PlannedKernel> kernels = plan.entries;
    PlannedKernel& sum = kernels[plan.program.steps[2].kernel];
    const compiler::KernelGenerator generator(sum.subgraph, {target::host_chip(), 2});
    const std::optional<search::Tiling> tiling = search::draw(generator.space(), random);
    if (!tiling) continue;
    sum.source = generator.generate(*tiling);
    CAPTURE(sum.source.tiling);
    check_program(g, {}, kernels);
  }
}

TEST_CASE("level 3 runs independent steps concurrently") {
  graph::Network g;
  const ValueId x = g.input(contiguous({6, 8}));
  g.finish(g.add(Opcode::Matmul, {g.linear(x, 6), g.linear(x, 8)}));
  const auto alongside = [&](int level) {
    return std::ranges::count(check_program(g, {.level = level}).program.steps, true,
                              &runtime::Step::alongside);
  };
  CHECK(alongside(2) == 0);
  CHECK(alongside(3) == 1);
}

TEST_CASE("an update in place waits for the readers of the old value") {
  graph::Network g;
  const ValueId a = g.input(contiguous({6, 6}));
  const ValueId b = g.input(contiguous({6, 6}));
  const ValueId updated = g.add(Opcode::Exp, {a});
  g.finish(updated);
  g.finish(g.add(Opcode::Add, {b, graph::transpose(g, b)}));
  g.finish(g.add(Opcode::Matmul, {updated, a}));
  CHECK(check_program(g, {.in_place = {{0, 0}, {1, 1}}}).program.steps.size() == 5);

  graph::Network simple;
  simple.finish(simple.add(Opcode::Exp, {simple.input(contiguous({6, 6}))}));
  CHECK(check_program(simple, {.in_place = {{0, 0}}}).program.steps.size() == 1);
}

TEST_CASE("operators that no kernel computes are all named") {
  graph::Network g;
  const ValueId x = g.add_opaque("fourier", {g.input(contiguous({4}))}, {contiguous({4})}).front();
  g.finish(g.add_opaque("sort", {x}, {contiguous({4})}).front());
  const compiler::Target target{target::host_chip(), 1};
  CHECK_THROWS_WITH(make_plan(g, {}, {}, target), mentions("fourier") && mentions("sort"));
}

TEST_CASE("buffers that are alive at once never overlap, and each starts on a cache line") {
  std::mt19937_64 random(1);
  std::vector<Lifetime> buffers(200);
  std::int64_t sum = 0;
  for (Lifetime& buffer : buffers) {
    buffer = {static_cast<std::int64_t>(1 + random() % 5000), random() % 100};
    buffer.last = buffer.first + random() % 10;
    sum += buffer.bytes;
  }
  const std::int64_t total = pack_arena(buffers);
  CHECK(total < sum / 5);
  for (const Lifetime& a : buffers) {
    CHECK(a.offset % 64 == 0);
    CHECK(a.offset + a.bytes <= total);
    CHECK(std::ranges::count_if(buffers, [&](const Lifetime& b) {
            return a.first <= b.last && b.first <= a.last && a.offset < b.offset + b.bytes &&
                   b.offset < a.offset + a.bytes;
          }) == 1);
  }
}

}  // namespace
}  // namespace aoe::plan
