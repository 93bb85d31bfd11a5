// Kernels for large machines, whose packing, transforming and combining stages have smaller tasks.
#include <array>
#include <regex>
#include <string>

#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

TEST_CASE("convolutions and their gradients are right with 16, 64 and 192 threads") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(20, 70);
  const Conv conv{{draw.between(2, 3), c, draw.between(12, 20), draw.between(12, 20)},
                  {draw.between(20, 70), c, 3, 3},
                  {1, 1},
                  {1, 1},
                  {1, 1}};
  const Setup setup = host_setup(std::array{16, 64, 192}.at(seed / 3 % 3));
  const graph::Subgraph subgraph =
      conv.subgraph(kConvOps.at(seed % 3), seed % 2 == 0 ? interleaved : planar);
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  const graph::Inputs inputs = graph::sample_inputs(subgraph, draw.random.bits());
  for (const char* algorithm : {"winograd4", "direct"}) {
    const std::string drawn = search::format_tiling(
        space, draw_tiling(space, draw, std::string("algorithm=") + algorithm));
    const std::string packed = std::regex_replace(drawn, std::regex(R"((pack_.)=\w+)"), "$1=whole");
    check_kernel(subgraph, setup, search::refit_tiling(space, packed), inputs);
  }
}

}  // namespace
}  // namespace aoe::test
