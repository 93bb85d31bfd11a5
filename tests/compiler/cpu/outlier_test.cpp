// A NaN, an infinity or a huge value changes only the results that read it, with any tiling.
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/analysis/bucket.h"
#include "graph/key.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;

/// Where element `index` of the row-major order lies, in floats.
std::int64_t offset_of_element(const graph::TensorType& type, std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t axis = type.rank(); axis-- > 0;) {
    offset += index % type.shape[axis] * type.strides[axis];
    index /= type.shape[axis];
  }
  return offset;
}

/// Compares the results that do not read an outlier with those of the clean data. Those are the
/// results that the reference leaves as they were on `marked`.
void check_unreached(const graph::Subgraph& subgraph, const Setup& setup,
                     const search::Tiling& tiling, const graph::Inputs& clean,
                     const graph::Inputs& spoiled, const graph::Inputs& marked) {
  const auto buffers = run_kernel(subgraph, setup, tiling, spoiled);
  if (buffers.empty()) return;

  const std::vector<double> expected = graph::reference(subgraph, clean)[0].values;
  const std::vector<double> reached = graph::reference(subgraph, marked)[0].values;
  double squares = 0;
  for (const double value : expected) squares += value * value;
  const double typical = std::sqrt(squares / static_cast<double>(expected.size()));
  std::int64_t changed = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const std::int64_t at =
        offset_of_element(subgraph.type(subgraph.outputs[0]), static_cast<std::int64_t>(i));
    float actual = 0;
    std::memcpy(&actual, buffers.back().data() + at * 4, sizeof(float));
    if (reached[i] == expected[i] && !(std::abs(actual - expected[i]) <= 1e-3 * typical)) ++changed;
  }
  CHECK(changed == 0);
}

/// Puts a few outliers into the heavy operator's data. The results that read them must be right
/// too, unless they overflow.
void check_outliers(const graph::Subgraph& subgraph, const Setup& setup, Draw& draw,
                    const std::string& fixed = "") {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr std::array kOutliers{kNan, -HUGE_VALF, -3.4e38F, 1e20F, -1e8F, 1e6F, 3e4F};
  const float outlier = kOutliers.at(draw.random.below(kOutliers.size()));
  // For a weight gradient, spoil only the image: frameworks disagree on a NaN gradient times
  // padding.
  const std::size_t which = graph::heavy_node(subgraph)->op == Opcode::ConvWeightGrad ? 1 : 0;
  const graph::TensorType& data = subgraph.type(subgraph.inputs[which]);
  const graph::Inputs clean = graph::sample_inputs(subgraph, draw.random.bits());
  graph::Inputs spoiled = clean;
  graph::Inputs marked = clean;
  for (std::int64_t count = draw.between(1, 3); count > 0; --count) {
    const std::int64_t at = offset_of_element(data, draw.between(0, data.elements() - 1)) * 4;
    std::memcpy(spoiled.buffers[which].data() + at, &outlier, sizeof(float));
    std::memcpy(marked.buffers[which].data() + at, &kNan, sizeof(float));
  }
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  const search::Tiling tiling = draw_tiling(space, draw, fixed);
  CAPTURE(outlier, graph::describe(subgraph), search::format_tiling(space, tiling));
  if (std::isnan(outlier) || std::abs(outlier) < 1e30F)
    check_kernel(subgraph, setup, tiling, spoiled);
  check_unreached(subgraph, setup, tiling, clean, spoiled, marked);
}

TEST_CASE("Winograd on volumes keeps an outlier in its receptive field") {
  const int seed = GENERATE(from_range(seeds(3)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(2, 20);
  const Conv conv{
      {draw.between(1, 2), c, draw.between(3, 6), draw.between(3, 9), draw.between(3, 9)},
      {draw.between(2, 20), c, 3, 3, 3},
      {1, 1, 1},
      {draw.between(0, 1), 1, 1},
      {1, 1, 1}};
  check_outliers(conv.subgraph(kConvOps.at(seed % 3), interleaved), setup_for(seed), draw,
                 "algorithm=winograd");
}

TEST_CASE("a Winograd weight gradient keeps outliers apart if every channel has one") {
  const int seed = GENERATE(from_range(seeds(8)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.one_of({2, 3, 16, 21});
  const std::int64_t side = draw.between(6, 14);
  const std::int64_t pad = draw.between(0, 1);
  const Conv conv{{2, c, side, side}, {draw.between(8, 20), c, 3, 3}, {1, 1}, {pad, pad}, {1, 1}};
  const graph::Subgraph subgraph = conv.subgraph(Opcode::ConvWeightGrad, interleaved);
  graph::Inputs clean = graph::sample_inputs(subgraph, draw.random.bits());
  // As after a ReLU, so that an outlier misses taps anywhere.
  for (std::size_t at = 0; at < clean.buffers[0].size(); at += sizeof(float)) {
    if (draw.one_in(3)) std::memset(clean.buffers[0].data() + at, 0, sizeof(float));
  }
  graph::Inputs spoiled = clean;
  const float outlier = draw.one_in(2) ? 1e20F : -1e7F;
  for (std::int64_t channel = 0; channel < c; ++channel) {
    const std::int64_t at = draw.between(0, 2 * side * side - 1) * c + channel;
    std::memcpy(spoiled.buffers[1].data() + at * 4, &outlier, sizeof(float));
  }
  const Setup setup = setup_for(seed);
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  const search::Tiling tiling = draw_tiling(space, draw, "algorithm=winograd");
  CAPTURE(outlier, graph::describe(subgraph), search::format_tiling(space, tiling));
  check_unreached(subgraph, setup, tiling, clean, spoiled, spoiled);
}

TEST_CASE("a bucket's Winograd weight gradient keeps a NaN to the taps that read it") {
  const int seed = GENERATE(from_range(seeds(2)));
  CAPTURE(seed);
  Draw draw{seed};
  const Dims gaps{1, 1 + seed % 2};
  const Conv conv{
      {2, 5, draw.between(3, 9), draw.between(3, 90)}, {7, 5, 3, 3}, {1, 1}, gaps, gaps};
  const graph::Subgraph subgraph = conv.subgraph(Opcode::ConvWeightGrad, interleaved);
  graph::Inputs inputs = graph::sample_inputs(subgraph, draw.random.bits());
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  std::memcpy(inputs.buffers[1].data(), &kNan, sizeof(float));
  const Setup setup = setup_for(seed);
  const search::Space space =
      compiler::KernelGenerator(graph::bucket_of(subgraph).value().subgraph, setup.target).space();
  check_kernel(subgraph, setup, draw_tiling(space, draw, "algorithm=winograd"), inputs, true);
}

TEST_CASE("Winograd convolution and its gradients keep an outlier in its receptive field") {
  const int seed = GENERATE(from_range(seeds(27)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(2, 40);
  const Dims dilation = draw.one_in(3) ? Dims{draw.between(1, 3), draw.between(2, 3)} : Dims{1, 1};
  Conv conv{{draw.between(1, 3), c, draw.between(1, 13), draw.between(1, 15)},
            {draw.between(1, 40), c, 3, 3},
            {1, 1},
            {draw.between(0, 2) * dilation[0], draw.between(0, 2 * dilation[1])},
            dilation};
  conv.fit();
  const LayoutOf layout_of = [&](Dims shape) { return draw.image(std::move(shape)); };
  const Opcode op = kConvOps.at(static_cast<std::size_t>(seed / 3) % kConvOps.size());
  const graph::Role filter = draw.one_in(2) ? graph::Role::Constant : graph::Role::Tensor;
  check_outliers(conv.subgraph(op, layout_of, draw.between(0, 1), filter), setup_for(seed), draw,
                 "algorithm=winograd");
}

TEST_CASE("1-D Winograd convolution keeps an outlier in its receptive field") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(2, 40);
  Conv conv{{draw.between(1, 2), c, 1, draw.between(2, 120)},
            {draw.between(2, 40), c, 1, draw.between(3, 11)},
            {1, 1},
            {0, draw.between(0, 6)},
            {1, draw.one_of({1, 1, 3})}};
  conv.fit();
  check_outliers(conv.subgraph(Opcode::Conv, interleaved, draw.between(0, 1)), setup_for(seed),
                 draw, "algorithm=winograd");
}

TEST_CASE("direct and depthwise convolutions keep an outlier in its receptive field") {
  const int seed = GENERATE(from_range(seeds(18)));
  CAPTURE(seed);
  Draw draw{seed};
  const bool depthwise = draw.one_in(2);
  const std::int64_t groups = depthwise ? draw.between(2, 20) : draw.between(1, 2);
  const std::int64_t c = depthwise ? 1 : draw.between(2, 12);
  Conv conv{{draw.between(1, 3), groups * c, draw.between(1, 11), draw.between(1, 20)},
            {groups * (depthwise ? 1 : draw.between(1, 20)), c, draw.between(1, 2) * 2 - 1,
             draw.one_of({1, 2, 4, 5})},
            {draw.between(1, 2), draw.between(1, 3)},
            {draw.between(0, 1), draw.between(0, 2)},
            {1, draw.between(1, 2)}};
  conv.fit();
  const LayoutOf layout_of = [&](Dims shape) { return draw.image(std::move(shape)); };
  const Opcode op = kConvOps.at(static_cast<std::size_t>(seed / 3) % kConvOps.size());
  check_outliers(conv.subgraph(op, layout_of), setup_for(seed), draw);
}

TEST_CASE("the rows of a matmul do not affect each other") {
  const int seed = GENERATE(from_range(seeds(6)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t k = 2 * draw.between(16, 50);
  check_outliers(
      matmul(draw.strided({draw.between(32, 70), k}), planar({k, 2 * draw.between(16, 40)})),
      setup_for(seed), draw);
}

}  // namespace
}  // namespace aoe::test
