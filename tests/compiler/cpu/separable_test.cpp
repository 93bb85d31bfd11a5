#include "graph/analysis/separable.h"

#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/samples.h"

namespace aoe::test {
namespace {

TEST_CASE("a depthwise convolution is right with a 1x1 one before it, after it, or both") {
  const int seed = GENERATE(from_range(seeds(10)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t kind = draw.between(0, 2);
  const graph::Graph g = sample_separable(draw, kind != 0, kind != 1);
  REQUIRE(graph::as_separable(g));
  check_drawn(g, setup_for(seed), draw);
}

}  // namespace
}  // namespace aoe::test
