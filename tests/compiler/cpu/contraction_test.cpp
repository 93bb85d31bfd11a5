#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::Graph;

TEST_CASE("an input gradient is right without the taps that reach only padding") {
  const int seed = GENERATE(from_range(seeds(4)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t taps = draw.between(3, 5);
  const Conv conv{{draw.between(1, 3), 3, taps + draw.between(0, 3), 9},
                  {5, 3, taps, 2},
                  {1, 1},
                  {taps / 5, 1}};
  const LayoutOf layout_of = [&](Dims shape) { return draw.image(std::move(shape)); };
  check_drawn(conv.subgraph(Opcode::ConvInputGrad, layout_of, seed % 3), setup_for(seed), draw,
              "padding=trimmed");
}

TEST_CASE("a dilated convolution and its gradients are right without the terms that are padding") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t groups = draw.one_of({1, 1, 2});
  const std::int64_t c = draw.between(2, 20);
  const Dims dilation{draw.between(4, 12), draw.one_of({1, 3, 7})};
  const Opcode op = kConvOps.at(static_cast<std::size_t>(seed / 2) % kConvOps.size());
  const Conv conv{{draw.between(1, 2), groups * c, draw.between(3, 11), draw.between(1, 9)},
                  {groups * draw.between(1, 20), c, 3, draw.between(1, 3)},
                  {1, op == Opcode::ConvInputGrad ? 1 : draw.between(1, 2)},
                  dilation,
                  dilation};
  const LayoutOf layout_of = [&](Dims shape) { return draw.image(std::move(shape)); };
  check_drawn(conv.subgraph(op, layout_of, draw.between(0, 3)), setup_for(seed), draw,
              "padding=trimmed");
}

TEST_CASE("matmul is right for any shape, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(36)));
  CAPTURE(seed);
  Draw draw{seed};
  const auto size = [&] {
    return draw.one_in(5) ? draw.one_of({1, 16, 64, 131}) : draw.between(1, 70);
  };
  const std::int64_t k = size();
  Dims a{size(), k};
  Dims b{k, size()};
  for (std::int64_t axes = draw.between(0, 2); axes > 0; --axes) {
    const std::int64_t batch = draw.between(2, 3);
    a.insert(a.begin(), draw.one_in(4) ? 1 : batch);
    b.insert(b.begin(), draw.one_in(4) ? 1 : batch);
  }
  const LayoutOf layout_of = [&](Dims shape) {
    return draw.one_in(2) ? planar(std::move(shape)) : draw.strided(std::move(shape));
  };
  graph::TensorType left = layout_of(a);
  graph::TensorType right = layout_of(b);
  const std::int64_t epilogue = draw.one_of({0, 0, 1, 2, 3});
  check_drawn(matmul(left, right, epilogue, layout_of,
                     draw.one_in(3) ? graph::Role::Constant : graph::Role::Tensor),
              setup_for(seed), draw);
}

TEST_CASE("thin matmuls are right with vectors along the depth") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t k = draw.between(2, 300);
  const Dims a{draw.between(1, 9), k};
  const graph::TensorType b = transposed(k, draw.between(1, 50));
  check_drawn(matmul(planar(a), b, draw.between(0, 3)), setup_for(seed), draw, "algorithm=dot");
}

TEST_CASE("convolution and its gradients are right for any window, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(60)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t groups = draw.one_of({1, 1, 1, 2, 3});
  const std::int64_t c = draw.between(groups > 1 ? 2 : 1, 20);
  Conv conv{{draw.between(1, 3), groups * c, draw.between(1, 14), draw.between(1, 22)},
            {groups * draw.between(1, 35), c, draw.between(1, 4), draw.between(1, 5)},
            {draw.one_of({1, 1, 2, 3}), draw.one_of({1, 1, 2, 3})},
            {draw.one_of({0, 0, 1, 4}), draw.one_of({0, 1, 2, 5})},
            {draw.one_of({1, 1, 2}), draw.one_of({1, 1, 2, 3})}};
  conv.fit();
  check_drawn(draw_conv(conv, draw), setup_for(seed), draw);
}

TEST_CASE("convolution and its input gradient are right when padding is not copied") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t groups = draw.one_of({1, 1, 2});
  const std::int64_t c = draw.between(2, 40);
  Conv conv{{draw.between(1, 3), groups * c, draw.between(4, 12), draw.between(4, 15)},
            {groups * draw.between(2, 35), c, draw.between(4, 5), draw.between(1, 4)},
            {draw.between(1, 2), draw.between(1, 3)},
            {1, draw.between(0, 4)},
            {1, draw.between(1, 2)}};
  conv.fit();
  const Graph subgraph = conv.subgraph(seed % 2 == 0 ? Opcode::Conv : Opcode::ConvInputGrad,
                                       interleaved, draw.between(0, 3));
  check_drawn(subgraph, setup_for(seed), draw, "padding=virtual");
}

TEST_CASE("Winograd convolution and its gradients are right for any image, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(36)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.one_in(3) ? 32 : draw.between(2, 50);
  Conv conv{{draw.between(1, 3), c, draw.between(1, 15), draw.between(1, 19)},
            {draw.one_in(3) ? 48 : draw.between(1, 70), c, 3, 3},
            {1, 1},
            {draw.between(0, 2), draw.between(0, 2)}};
  conv.fit();
  check_drawn(draw_conv(conv, draw), setup_for(seed), draw, "algorithm=winograd");
}

TEST_CASE("dilated Winograd convolution and its gradients are right") {
  const int seed = GENERATE(from_range(seeds(15)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(2, 35);
  const Dims dilation{draw.between(1, 4), draw.between(2, 5)};
  Conv conv{{draw.between(1, 3), c, draw.between(1, 21), draw.between(1, 21)},
            {draw.between(1, 40), c, 3, 3},
            {1, 1},
            {draw.between(0, 2) * dilation[0], draw.between(0, 2 * dilation[1])},
            dilation};
  conv.fit();
  check_drawn(draw_conv(conv, draw), setup_for(seed), draw, "algorithm=winograd");
}

TEST_CASE("awkward convolutions are right") {
  const LayoutOf layout_of = GENERATE(LayoutOf{planar}, LayoutOf{interleaved});
  SECTION("a strided input gradient, with pixels that no window reaches") {
    check_default(Conv{{1, 9, 32, 32}, {3, 9, 5, 5}, {3, 3}, {1, 1}}.subgraph(Opcode::ConvInputGrad,
                                                                              layout_of));
  }
  SECTION("a weight gradient with odd sizes and few channels") {
    const Conv conv{{2, 2, 100, 99}, {3, 2, 7, 7}, {1, 1}, {3, 3}};
    check_default(conv.subgraph(Opcode::ConvWeightGrad, layout_of), host_setup(GENERATE(1, 7)));
  }
  SECTION("padding wider than the kernel, and a dilated 1×1") {
    check_default(Conv{{1, 3, 5, 5}, {4, 3, 1, 1}, {1, 1}, {3, 3}, {2, 2}}.subgraph(Opcode::Conv,
                                                                                    layout_of, 1));
  }
}

TEST_CASE("thin, prime and very deep matmuls are right") {
  check_default(matmul(planar({4, 2048}), planar({2048, 768})));
  check_default(matmul(planar({127, 251}), transposed(251, 131)));
  check_default(matmul(planar({2, 7200000}), planar({7200000, 1})));
  check_default(matmul(planar({1, 1}), planar({1, 1})));
}

TEST_CASE("a space has no Winograd tiling where the target rules it out") {
  const Graph conv =
      Conv{{2, 64, 28, 28}, {64, 64, 3, 3}, {1, 1}, {1, 1}}.subgraph(Opcode::Conv, planar);
  compiler::Target target = host_setup().target;
  const compiler::KernelGenerator with{conv, target};
  const search::Tiling& winograd = with.space().default_tiling();
  CHECK(with.properties(winograd).accuracy == compiler::AccuracyClass::Winograd);
  CHECK(with.least_work_share() < 1);
  target.winograd = false;
  const compiler::KernelGenerator without{conv, target};
  CHECK(without.properties(without.space().default_tiling()).accuracy ==
        compiler::AccuracyClass::Direct);
  CHECK(without.least_work_share() == 1);
  CHECK_FALSE(without.parse_tiling(search::format_tiling(with.space(), winograd)));
}

TEST_CASE("Winograd's error is within what the manual states") {
  const Opcode op = GENERATE(from_range(kConvOps));
  const Graph conv =
      Conv{{4, 128, 28, 28}, {128, 128, 3, 3}, {1, 1}, {1, 1}}.subgraph(op, interleaved);
  const compiler::KernelGenerator generator{conv, host_setup().target};
  const search::Tiling tiling = search::refit_tiling(generator.space(), "algorithm=winograd4");
  REQUIRE(generator.properties(tiling).accuracy == compiler::AccuracyClass::Winograd);
  CHECK(check_kernel(conv, host_setup(), tiling, graph::sample_inputs(conv, 1)) < 3e-6);
}

}  // namespace
}  // namespace aoe::test
