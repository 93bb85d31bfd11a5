#include "compiler/cpu/family.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

#if defined(__x86_64__)

namespace aoe::test {
namespace {

/// An x86 target whose L3 is so small that every result counts as large.
Setup setup_that_streams(int seed) {
  Setup setup = setup_for(seed % 3 == 2 ? seed + 1 : seed);
  setup.target.chip.l3_bytes = 1024;
  return setup;
}

graph::Subgraph rectifier(std::int64_t elements) {
  graph::Graph g;
  g.output(g.add(Opcode::Relu, {g.input(planar({elements}))}), {1});
  return g;
}

TEST_CASE("streamed results are right in every family that has them") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t channels = draw.one_of({16, 32, 24});
  const Conv conv{{2, channels, 6, 7}, {channels, draw.one_in(2) ? 1 : channels, 1, 1}};
  const graph::Subgraph subgraph = draw.one_in(3)
                                       ? rectifier(channels * draw.between(20, 99))
                                       : conv.subgraph(Opcode::Conv, interleaved, seed % 4);
  const Setup setup = setup_that_streams(seed);
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  check_kernel(subgraph, setup, draw_tiling(space, draw, "stream=yes"),
               graph::sample_inputs(subgraph, 1));
}

TEST_CASE("a streamed result of open size is right, whether or not it is still large") {
  Draw draw{1};
  check_open([](const graph::Dims& sizes) { return rectifier(32 * sizes[0]); }, {100},
             {{1}, {100}, {900}}, setup_that_streams(1), draw, "stream=yes");
}

TEST_CASE("the knob for streaming hides none of the answers of the family under it") {
  const graph::Subgraph conv =
      Conv{{2, 64, 28, 28}, {64, 64, 3, 3}, {1, 1}, {1, 1}}.subgraph(Opcode::Conv, planar);
  const std::shared_ptr<const compiler::Family> family =
      compiler::cpu::make_family(conv, setup_that_streams(0).target);
  const search::Space space = compiler::space_of(family);
  REQUIRE(space.knobs.back().name == "stream");
  const search::Tiling winograd = search::refit_tiling(space, "algorithm=winograd4");
  const search::Tiling direct = search::refit_tiling(space, "algorithm=direct");
  CHECK(family->properties(winograd).accuracy == compiler::AccuracyClass::Winograd);
  CHECK(family->least_work_share(space.starts) < 1);
  CHECK_FALSE(family->knob_transfers(1, winograd, direct));
  CHECK(family->knob_transfers(space.knobs.size() - 1, winograd, direct));
}

TEST_CASE("only a large result in whole vectors is streamed, and not by default") {
  const auto streams = [](std::int64_t elements, const Setup& setup, const char* knobs) {
    const graph::Subgraph subgraph = rectifier(elements);
    const search::Tiling tiling =
        compiler::KernelGenerator(subgraph, setup.target).parse_tiling(knobs).value();
    return compiler::KernelGenerator(subgraph, setup.target)
               .generate(tiling)
               .body.find("fence();") != std::string::npos;
  };
  CHECK(streams(1024, setup_that_streams(0), "stream=yes"));
  CHECK_FALSE(streams(1024, setup_that_streams(0), ""));
  CHECK_FALSE(streams(1023, setup_that_streams(0), "stream=yes"));
  CHECK_FALSE(streams(1024, setup_for(0), "stream=yes"));
}

}  // namespace
}  // namespace aoe::test

#endif
