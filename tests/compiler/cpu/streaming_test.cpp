#include "tests/catch.h"
#include "tests/compiler/cpu/harness.h"
#include "tests/compiler/subgraphs.h"

#if defined(__x86_64__)

namespace aoe::test {
namespace {

/// With so small an L3, every result is large.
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
  const search::Space space = kernels::make_space(subgraph, setup.target);
  check_kernel(subgraph, setup, draw_tiling(space, draw, "stream=yes"),
               graph::sample_inputs(subgraph, 1));
}

TEST_CASE("only a large result in whole vectors is streamed, and not by default") {
  const auto streams = [](std::int64_t elements, const Setup& setup, const char* knobs) {
    const graph::Subgraph subgraph = rectifier(elements);
    const search::Tiling tiling = kernels::read_tiling(subgraph, setup.target, knobs).value();
    return kernels::generate(subgraph, setup.target, tiling).body.find("fence();") !=
           std::string::npos;
  };
  CHECK(streams(1024, setup_that_streams(0), "stream=yes"));
  CHECK_FALSE(streams(1024, setup_that_streams(0), ""));
  CHECK_FALSE(streams(1023, setup_that_streams(0), "stream=yes"));
  CHECK_FALSE(streams(1024, setup_for(0), "stream=yes"));
}

}  // namespace
}  // namespace aoe::test

#endif
