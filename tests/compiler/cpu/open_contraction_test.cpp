// One kernel of a matmul or a convolution, run at sizes far from those that it was made for.
#include <cstring>
#include <limits>

#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::Role;

/// Sizes that include the smallest and the largest that a test allows.
std::vector<Dims> draw_runs(Draw& draw, const Dims& least, const Dims& most) {
  std::vector<Dims> runs{least, most};
  for (int i = 0; i < 4; ++i) {
    Dims& run = runs.emplace_back();
    for (std::size_t j = 0; j < most.size(); ++j)
      run.push_back(draw.one_in(5) ? least[j] : draw.between(least[j], most[j]));
  }
  return runs;
}

/// Which of a convolution's batch, height and width are open.
struct OpenConv {
  Conv conv;
  Opcode op = Opcode::Conv;
  std::int64_t epilogue = 0;
  Role filter = Role::Constant;
  std::vector<std::size_t> axes{0, 2, 3};

  void check(const Setup& setup, Draw& draw, const std::string& fixed = "",
             const std::function<void(graph::Inputs&)>& change = {}) const {
    Conv smallest = conv;
    smallest.x = {1, conv.x[1], 1, 1};
    smallest.fit();
    Dims least;
    Dims most;
    Dims typical;
    for (const std::size_t axis : axes) {
      least.push_back(smallest.x[axis]);
      most.push_back(least.back() + Dims{2, 70, 13, 70, 70}.at(axis));
      typical.push_back(std::max(conv.x[axis], least.back()));
    }
    const auto make = [&](const Dims& sizes) {
      Conv sized = conv;
      for (std::size_t i = 0; i < axes.size(); ++i) sized.x[axes[i]] = sizes[i];
      sized.fit();
      return sized.subgraph(op, interleaved, epilogue, filter);
    };
    check_open(make, typical, draw_runs(draw, least, most), setup, draw, fixed, change);
  }
};

OpenConv with_drawn_rest(const Conv& conv, Draw& draw) {
  const std::vector<std::vector<std::size_t>> choices{{0, 2, 3}, {0, 2, 3}, {0},
                                                      {2, 3},    {3},       {0, 2}};
  return {conv, draw.one_in(3) ? Opcode::ConvInputGrad : Opcode::Conv, draw.between(0, 3),
          draw.one_in(4) ? Role::Tensor : Role::Constant,
          choices[draw.random.below(choices.size())]};
}

TEST_CASE("a matmul with constant weights is right for any number of rows") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t k = draw.between(2, 90);
  const std::int64_t n = draw.one_of({1, 7, 48, 75});
  const bool batched = draw.one_in(2);
  const bool is_transposed = draw.one_in(2);
  const std::int64_t epilogue = draw.between(0, 3);
  const auto make = [&](const Dims& sizes) {
    Dims a = sizes;
    a.push_back(k);
    graph::TensorType b = is_transposed ? transposed(k, n) : planar({k, n});
    if (batched) b = {b.dtype, {1, k, n}, {0, b.strides[0], b.strides[1]}};
    return matmul(planar(a), b, epilogue, planar, Role::Constant);
  };
  std::vector<Dims> runs{{1}, {2}, {3}, {5}, {16}, {draw.between(4, 40)}, {333}};
  Dims typical{draw.one_of({2, 7, 64})};
  if (batched) {
    typical.insert(typical.begin(), 2);
    for (Dims& run : runs) run.insert(run.begin(), draw.between(1, 3));
  }
  check_open(make, typical, runs, setup_for(seed), draw);
}

TEST_CASE("a batched matmul is right whichever of its extents are open") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  // Two batch axes, the rows, the depth and the columns.
  const Dims extents{2, 3, draw.between(2, 20), draw.between(2, 40), draw.between(2, 30)};
  const Dims largest{4, 5, 70, 150, 90};
  const std::int64_t open = draw.between(1, 31);
  const std::int64_t broadcast = draw.between(0, 5);
  const std::int64_t epilogue = draw.one_of({0, 0, 1, 2, 3});
  const bool is_transposed = draw.one_in(2);
  const bool on_amx = seed % 4 == 3;
  const Role role = draw.one_in(2) ? Role::Constant : Role::Tensor;
  const auto is_open = [&](std::size_t i) { return (open >> i) % 2 != 0; };
  const auto make = [&](const Dims& sizes) {
    Dims all = extents;
    auto next = sizes.begin();
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = is_open(i) ? *next++ : all[i];
    graph::TensorType a = planar({broadcast == 0 ? 1 : all[0], all[1], all[2], all[3]});
    Dims b{broadcast == 1 || broadcast == 2 ? 1 : all[0], broadcast == 2 ? 1 : all[1], all[3],
           all[4]};
    if (is_transposed) std::swap(b[2], b[3]);
    graph::TensorType right = planar(b);
    if (is_transposed) {
      std::swap(right.shape[2], right.shape[3]);
      std::swap(right.strides[2], right.strides[3]);
    }
    const graph::Subgraph product = matmul(a, right, epilogue, planar, role);
    return on_amx ? with_bfloat16_operands(product) : product;
  };
  Dims typical;
  Dims most;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (!is_open(i)) continue;
    typical.push_back(extents[i]);
    most.push_back(largest[i]);
  }
  check_open(make, typical, draw_runs(draw, Dims(most.size(), 1), most),
             on_amx ? amx_setup(seed / 4) : setup_for(seed), draw);
}

TEST_CASE("a matmul over an open depth of 0 gives zeros") {
  const int seed = GENERATE(from_range(seeds(3)));
  Draw draw{seed};
  const auto make = [&](const Dims& sizes) {
    return matmul(planar({3, 9, sizes[0]}), planar({3, sizes[0], 20}), seed % 2);
  };
  check_open(make, {40}, {{0}, {1}, {300}}, host_setup(), draw);
}

TEST_CASE("a convolution and its transpose are right at any batch and image size") {
  const int seed = GENERATE(from_range(seeds(18)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t groups = draw.one_of({1, 1, 1, 2});
  const std::int64_t c = draw.between(groups > 1 ? 2 : 1, 20);
  Conv conv{{draw.between(1, 2), groups * c, draw.between(1, 14), draw.between(1, 22)},
            {groups * draw.between(1, 25), c, draw.between(1, 3), draw.between(1, 5)},
            {draw.one_of({1, 1, 2}), draw.one_of({1, 1, 2, 3})},
            {draw.one_of({0, 0, 1, 3}), draw.one_of({0, 1, 2, 5})},
            {draw.one_of({1, 1, 2}), draw.one_of({1, 1, 2, 3})}};
  if (seed % 6 == 0) conv = {conv.x, {conv.w[0], c, 1, 1}};
  with_drawn_rest(conv, draw).check(setup_for(seed), draw);
}

TEST_CASE("a 1-D convolution and its transpose are right at any length, with virtual padding") {
  const int seed = GENERATE(from_range(seeds(6)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(2, 40);
  const std::int64_t gap = draw.between(2, 4);
  const Dims x{1, c, 1, draw.between(8, 50)};
  const OpenConv dilated{{x, {draw.between(2, 20), c, 1, 3}, {1, 1}, {0, gap}, {1, gap}}};
  const OpenConv upsampling{{x, {draw.between(2, 20), c, 1, 4 * gap}, {1, 2 * gap}, {0, gap}},
                            Opcode::ConvInputGrad};
  OpenConv open = seed % 2 == 0 ? dilated : upsampling;
  open.epilogue = draw.between(0, 2);
  open.axes = draw.one_in(2) ? std::vector<std::size_t>{0, 3} : std::vector<std::size_t>{3};
  open.check(setup_for(seed), draw, "padding=virtual");
}

TEST_CASE("1-D Winograd convolution is right at any length") {
  const int seed = GENERATE(from_range(seeds(7)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(2, 40);
  const std::int64_t taps = Dims{3, 4, 5, 6, 7, 9, 11}[static_cast<std::size_t>(seed % 7)];
  const std::int64_t gap = draw.one_of({1, 1, 2, 5});
  const OpenConv open{{{1, c, 1, draw.between(8, 90)},
                       {draw.between(2, 50), c, 1, taps},
                       {1, 1},
                       {0, draw.between(0, taps * gap)},
                       {1, gap}},
                      Opcode::Conv,
                      draw.between(0, 3),
                      draw.one_in(4) ? Role::Tensor : Role::Constant,
                      {0, 3}};
  open.check(setup_for(seed), draw, "algorithm=winograd");
}

TEST_CASE("taps that lie in the padding are skipped, whatever the image's size") {
  const int seed = GENERATE(from_range(seeds(3)));
  CAPTURE(seed);
  Draw draw{seed};
  const Dims gaps{draw.between(3, 9), draw.between(6, 30)};
  const OpenConv open{{{1, 12, 6, 14}, {20, 12, 3, 3}, {1, 1}, gaps, gaps}, Opcode::Conv, seed % 3};
  open.check(setup_for(seed), draw, "padding=virtual");
}

TEST_CASE("padding after the image counts even if the typical size does not reach it") {
  const int seed = GENERATE(from_range(seeds(2)));
  Draw draw{seed};
  const auto make = [](const Dims& sizes) {
    graph::Graph g;
    const Dims result{1, 8, 1, sizes[0] / 2};
    const std::vector inputs{g.input(interleaved({1, 4, 1, sizes[0]})),
                             g.input(interleaved({8, 4, 1, 3}), Role::Constant)};
    const graph::Attributes window{
        {"stride", Dims{1, 2}}, {"pad", Dims{0, 0}}, {"dilation", Dims{1, 1}}, {"groups", Dims{1}}};
    finish(g, g.add(Opcode::Conv, inputs, window, {planar(result)})[0], 0, 1, interleaved);
    return g;
  };
  check_open(make, {15}, {{2}, {15}, {16}, {40}}, host_setup(), draw);
}

TEST_CASE("Winograd convolution is right at any batch and image size, also around a NaN") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.one_in(3) ? 16 : draw.between(2, 36);
  const Dims dilation = draw.one_in(3) ? Dims{draw.between(1, 3), draw.between(2, 4)} : Dims{1, 1};
  const Conv conv{{draw.between(1, 2), c, draw.between(1, 15), draw.between(1, 19)},
                  {draw.between(2, 40), c, 3, 3},
                  {1, 1},
                  {draw.between(0, 2) * dilation[0], draw.between(0, 2 * dilation[1])},
                  dilation};
  const auto add_nan = [&](graph::Inputs& inputs) {
    if (draw.one_in(2)) return;
    const float nan = std::numeric_limits<float>::quiet_NaN();
    std::vector<std::byte>& image = inputs.buffers[0];
    std::memcpy(image.data() + 4 * draw.between(0, std::ssize(image) / 4 - 1), &nan, sizeof(nan));
  };
  with_drawn_rest(conv, draw).check(setup_for(seed), draw, "algorithm=winograd", add_nan);
}

}  // namespace
}  // namespace aoe::test
