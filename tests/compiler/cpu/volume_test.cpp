// Convolution and pooling with three spatial axes, and resampling with any number.
#include <array>

#include "graph/analysis/bucket.h"
#include "graph/analysis/resampling.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/samples.h"

namespace aoe::test {
namespace {

using graph::Dims;

/// Its padding is less than half of its window.
Conv draw_volume(Draw& draw, std::int64_t groups, std::int64_t inputs, std::int64_t outputs) {
  Conv conv{{draw.between(1, 2), groups * inputs}, {groups * outputs, inputs}, {}, {}, {}};
  for (const std::int64_t most : Dims{5, 6, draw.one_of({12, 12, 140})}) {
    conv.x.push_back(draw.between(2, most));
    conv.w.push_back(draw.between(1, 3));
    conv.stride.push_back(draw.one_of({1, 1, 2, 3}));
    conv.pad.push_back(draw.between(0, conv.w.back() / 2));
    conv.dilation.push_back(draw.one_of({1, 1, 2}));
  }
  conv.fit();
  return conv;
}

TEST_CASE("3-D convolution and its gradients are right for any window, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(6)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t groups = draw.one_of({1, 1, 2});
  const std::int64_t inputs = draw.between(groups, 18);
  check_drawn(draw_conv(draw_volume(draw, groups, inputs, draw.between(1, 20)), draw),
              setup_for(seed), draw);
}

TEST_CASE("3-D convolution and its gradients are right with Winograd's algorithm") {
  const int seed = GENERATE(from_range(seeds(6)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(2, 36);
  Conv conv{{draw.between(1, 2), c, draw.between(1, 8), draw.between(1, 9), draw.between(1, 13)},
            {draw.between(2, 40), c, draw.one_of({1, 2, 3, 3}), 3, 3},
            {1, 1, 1},
            {draw.between(0, 3), draw.between(0, 2), draw.between(0, 2)},
            {draw.one_of({1, 1, 2}), 1, draw.one_of({1, 1, 2})}};
  conv.fit();
  check_drawn(draw_conv(conv, draw), setup_for(seed), draw, "algorithm=winograd");
}

TEST_CASE("depthwise 3-D convolution and its gradients are right") {
  const int seed = GENERATE(from_range(seeds(4)));
  CAPTURE(seed);
  Draw draw{seed};
  check_drawn(draw_conv(draw_volume(draw, draw.between(2, 70), 1, 1), draw), setup_for(seed), draw);
}

TEST_CASE("3-D pooling and its gradients are right") {
  const int seed = GENERATE(from_range(seeds(5)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::array ops{Opcode::MaxPool, Opcode::MaxPool, Opcode::MaxPoolGrad, Opcode::AvgPool,
                       Opcode::AvgPoolGrad};
  const Conv conv = draw_volume(draw, draw.between(1, 70), 1, 1);
  const LayoutOf layout_of = [&](Dims shape) { return draw.image(std::move(shape)); };
  check_drawn(pool_of(conv, ops.at(seed % 5), layout_of, draw.one_in(2), seed % 5 == 0),
              setup_for(seed), draw);
}

TEST_CASE("resampling and its gradient are right in every mode") {
  const int seed = GENERATE(from_range(seeds(10)));
  CAPTURE(seed);
  Draw draw{seed};
  const auto mode = static_cast<graph::ResampleMode>(seed % 5);
  Dims from{draw.between(1, 2), draw.between(1, 40)};
  Dims to = from;
  std::vector<float> steps(draw.between(1, 3));
  for (float& step : steps) {
    const std::int64_t most = steps.size() == 1 ? 400 : 9;
    from.push_back(draw.between(1, most));
    to.push_back(draw.one_in(5) ? from.back() : draw.between(1, most));
    if (draw.one_in(3))
      step = 1.1F * static_cast<float>(from.back()) / static_cast<float>(to.back());
  }
  const bool gradient = seed % 2 == 1;
  if (gradient) std::swap(from, to);
  const LayoutOf layout_of = [&](Dims shape) { return draw.image(std::move(shape)); };
  graph::Graph g;
  const graph::ValueId y =
      g.add(gradient ? Opcode::ResampleGrad : Opcode::Resample, {g.input(layout_of(from))},
            graph::resampling_attributes(mode, steps), {planar(to)})[0];
  finish(g, y, draw.between(0, 3), 1, layout_of);
  if (draw.one_in(2) && graph::bucket_of(g)) {
    check_bucket(g, setup_for(seed), draw);
  } else {
    check_drawn(g, setup_for(seed), draw);
  }
}

}  // namespace
}  // namespace aoe::test
