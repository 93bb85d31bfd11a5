#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "compiler/toolchain/compiler.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::Graph;

struct Pool {
  Dims x;
  Dims size;
  Dims stride;
  Dims pad{0, 0};
  Dims dilation{1, 1};
  bool ceil_mode = false;
  bool count_pad = true;

  [[nodiscard]] Dims y() const {
    Dims shape = x;
    for (std::size_t d = 0; d < 2; ++d) {
      const std::int64_t room = x[d + 2] + 2 * pad[d] - dilation[d] * (size[d] - 1) - 1;
      shape[d + 2] = (room + (ceil_mode ? stride[d] - 1 : 0)) / stride[d] + 1;
      if ((shape[d + 2] - 1) * stride[d] >= x[d + 2] + pad[d]) --shape[d + 2];
    }
    return shape;
  }

  [[nodiscard]] Graph subgraph(Opcode op, const LayoutOf& layout_of, bool indexed = true,
                               std::int64_t epilogue = 0) const {
    graph::Attributes attributes{
        {"size", size}, {"stride", stride}, {"pad", pad}, {"dilation", dilation}};
    if (op == Opcode::AvgPool || op == Opcode::AvgPoolGrad) {
      attributes["counted"] = count_pad ? Dims{pad[0], pad[1], pad[0], pad[1]} : Dims(4);
    }
    const bool gradient = op == Opcode::MaxPoolGrad || op == Opcode::AvgPoolGrad;
    graph::TensorType indices = layout_of(y());
    indices.dtype = graph::DType::Int64;
    Graph g;
    std::vector operands{g.input(layout_of(gradient ? y() : x))};
    std::vector results{planar(gradient ? x : y())};
    if (op == Opcode::MaxPoolGrad) operands.push_back(g.input(indices));
    if (op == Opcode::MaxPool && indexed) results.push_back(indices);
    const std::vector<graph::ValueId> values = g.add(op, operands, attributes, results);
    finish(g, values[0], epilogue, 1, layout_of);
    if (values.size() == 2) g.output(values[1], indices.strides);
    return g;
  }
};

/// Lanes can run along columns only if every tensor is planar, which random layouts would rarely
/// give.
LayoutOf draw_layouts(Draw& draw, bool along_columns) {
  if (along_columns) return planar;
  if (draw.one_in(3)) return interleaved;
  return [&draw](Dims shape) { return draw.image(std::move(shape)); };
}

Pool draw_pool(Draw& draw, bool along_columns) {
  Pool pool{{draw.between(1, 3), draw.one_of({1, 3, 16, 21, 40}), 0, 0}, Dims(2), Dims(2)};
  for (std::size_t d = 0; d < 2; ++d) {
    const bool narrow = along_columns && d == 1;
    pool.size[d] = narrow ? draw.between(1, 4) : draw.one_of({1, 2, 2, 3, 3, 5, 12});
    pool.stride[d] = narrow ? draw.between(1, 2) : draw.one_of({1, 2, 2, 3, pool.size[d]});
    pool.pad[d] = draw.between(0, pool.size[d] / 2);
    pool.dilation[d] = draw.one_of({1, 1, 2});
    pool.x[d + 2] = pool.dilation[d] * pool.size[d] + draw.between(1, narrow ? 100 : 14);
  }
  pool.ceil_mode = draw.one_in(2);
  pool.count_pad = draw.one_in(2);
  return pool;
}

/// A random tiling, with lanes along columns if `along_columns` and the space allows it.
search::Tiling draw_lanes(const Graph& g, const Setup& setup, Draw& draw, bool along_columns) {
  const search::Space space = compiler::KernelGenerator(g, setup.target).space();
  const bool forced = along_columns && space.knobs[0].name == "lanes";
  const bool offered = forced && space.knobs[0].values.size() == 2;
  return draw_tiling(space, draw, offered ? "lanes=columns" : "");
}

template <typename Element>
void set(std::vector<std::byte>& buffer, std::size_t index, Element value) {
  std::memcpy(buffer.data() + index * sizeof value, &value, sizeof value);
}

TEST_CASE("max pooling follows PyTorch on ties, infinities and NaN, for any window and tiling") {
  const int seed = GENERATE(from_range(seeds(14)));
  CAPTURE(seed);
  Draw draw{seed};
  const bool along_columns = draw.one_in(2);
  const Pool pool = draw_pool(draw, along_columns);
  const Graph g =
      pool.subgraph(Opcode::MaxPool, draw_layouts(draw, along_columns), !draw.one_in(4));

  graph::Inputs inputs = graph::sample_inputs(g, 1);
  const std::int64_t lowest_in_8 = draw.one_of({1, 4, 7});
  for (std::size_t i = 0; i < inputs.buffers[0].size() / sizeof(float); ++i) {
    auto value = static_cast<float>(draw.between(-4, 1));
    if (draw.between(1, 8) <= lowest_in_8) value = -std::numeric_limits<float>::infinity();
    if (draw.one_in(25)) value = std::numeric_limits<float>::quiet_NaN();
    set(inputs.buffers[0], i, value);
  }
  check_kernel(g, setup_for(seed), draw_lanes(g, setup_for(seed), draw, along_columns), inputs);
}

TEST_CASE("average pooling and the pooling gradients are right for any window and tiling") {
  const int seed = GENERATE(from_range(seeds(18)));
  CAPTURE(seed);
  Draw draw{seed};
  const Opcode op =
      std::array{Opcode::AvgPool, Opcode::AvgPoolGrad, Opcode::MaxPoolGrad}.at(seed / 3 % 3);
  const bool along_columns = draw.one_in(2);
  const Pool pool = draw_pool(draw, along_columns);
  const std::int64_t epilogue = op != Opcode::AvgPool ? 0 : draw.one_of({0, 0, 2});
  const Graph g = pool.subgraph(op, draw_layouts(draw, along_columns), false, epilogue);
  check_kernel(g, setup_for(seed), draw_lanes(g, setup_for(seed), draw, along_columns),
               graph::sample_inputs(g, 1));
}

TEST_CASE("depthwise convolution and its gradients are right for any window, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(27)));
  CAPTURE(seed);
  Draw draw{seed};
  const bool along_columns = draw.one_in(2);
  const std::int64_t c = draw.one_of({2, 7, 16, 35, 48});
  Conv conv{{draw.between(1, 3), c, draw.between(1, 16), draw.between(1, along_columns ? 90 : 20)},
            {c, 1, draw.one_of({1, 2, 3, 3, 5, 7}), draw.one_of({1, 3, 3, 4, 7})},
            {draw.one_of({1, 1, 2, 3, 5}), draw.one_of({1, 2, along_columns ? 1 : 4})},
            {draw.one_of({0, 1, 1, 4}), draw.one_of({0, 1, 2, 5})},
            {draw.one_of({1, 1, 2}), draw.one_of({1, 1, 2, 3})}};
  if (!along_columns && draw.one_in(5)) conv.w[3] = draw.one_of({34, 37});
  conv.fit();
  const LayoutOf layout_of = draw_layouts(draw, along_columns);
  const std::int64_t epilogue = draw.one_of({0, 0, 1, 2, 3});
  const Graph g = conv.subgraph(kConvOps.at(seed / 3 % 3), layout_of, epilogue,
                                draw.one_in(3) ? graph::Role::Constant : graph::Role::Tensor);
  check_kernel(g, setup_for(seed), draw_lanes(g, setup_for(seed), draw, along_columns),
               graph::sample_inputs(g, 1));
}

TEST_CASE("pooling and depthwise convolution with open sizes are right at any size and tiling") {
  const int seed = GENERATE(from_range(seeds(20)));
  CAPTURE(seed);
  Draw draw{seed};
  const Opcode op = std::array{Opcode::Conv, Opcode::MaxPool, Opcode::AvgPool, Opcode::Conv,
                               Opcode::ConvInputGrad}
                        .at(seed % 5);
  const bool pools = op == Opcode::MaxPool || op == Opcode::AvgPool;
  Pool window = draw_pool(draw, false);
  if (!pools) window.x[1] = draw.one_of({2, 16, 35});
  // The batch, the rows and the columns. An image of one row is a signal.
  const std::int64_t kind = draw.between(0, 4);
  const std::array open{kind != 0, kind != 1 && kind != 2, kind != 2};
  if (kind == 1) {
    window.x[2] = window.size[0] = window.stride[0] = 1;
    window.pad[0] = 0;
  }
  const bool indexed = op == Opcode::MaxPool && draw.one_in(2);
  const std::int64_t epilogue = indexed ? 0 : draw.between(0, 3);
  // Sizes count from the smallest image in which no window is all padding.
  const auto make = [&](const Dims& sizes) {
    Pool pool = window;
    if (open[0]) pool.x[0] = sizes[0];
    for (std::size_t d = 0; d < 2; ++d) {
      const std::int64_t reach = pool.dilation[d] * (pool.size[d] - 1);
      const std::int64_t least = std::max(reach + 1 - 2 * pool.pad[d], pool.dilation[d]);
      if (open.at(d + 1)) pool.x[d + 2] = least - 1 + sizes[d + 1];
    }
    if (pools) return pool.subgraph(op, interleaved, indexed, epilogue);
    const Dims filter{pool.x[1], 1, pool.size[0], pool.size[1]};
    return Conv{pool.x, filter, pool.stride, pool.pad, pool.dilation}.subgraph(
        op, interleaved, epilogue, graph::Role::Constant);
  };
  const Dims typical{draw.one_of({1, 1, 3}), draw.one_of({1, 9, 30, 200}),
                     draw.one_of({1, 9, 30, 200})};
  check_open(make, typical, {{1, 1, 1}, {3, 2, 5}, {2, 13, 8}, {1, 31, 2}, {1, 3, 400}},
             setup_for(seed), draw);
}

TEST_CASE("channels-last windows are right in the order of pixels") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.one_of({21, 48, 70});
  const Dims x{draw.between(1, 3), c, draw.between(3, 20), draw.between(3, 12)};
  const Dims stride{draw.between(1, 2), draw.between(1, 2)};
  const Conv conv{x, {c, 1, 3, 3}, stride, {draw.between(0, 1), 1}};
  const Graph g = seed % 4 == 3
                      ? Pool{x, {3, 3}, stride, {1, 1}}.subgraph(Opcode::MaxPool, interleaved)
                      : conv.subgraph(kConvOps.at(seed % 4), interleaved);
  const search::Space space = compiler::KernelGenerator(g, setup_for(seed).target).space();
  const search::Tiling tiling = draw_tiling(space, draw, "order=pixels");
  REQUIRE(search::format_tiling(space, tiling).ends_with("order=pixels"));
  check_kernel(g, setup_for(seed), tiling, graph::sample_inputs(g, 1));
}

TEST_CASE("the windows of common networks are right with default tilings") {
  const LayoutOf layout_of = GENERATE(LayoutOf{planar}, LayoutOf{interleaved});
  check_default(Pool{{8, 6, 28, 28}, {2, 2}, {2, 2}}.subgraph(Opcode::MaxPool, layout_of));
  check_default(Pool{{1, 24, 40, 40}, {40, 40}, {40, 40}}.subgraph(Opcode::AvgPoolGrad, layout_of));
  // Large enough to be prefetched.
  const Conv conv{{2, 96, 70, 70}, {96, 1, 3, 3}, {2, 2}, {1, 1}};
  for (const Opcode op : kConvOps) check_default(conv.subgraph(op, layout_of));
}

TEST_CASE("the gradient of max pooling follows any index in the plane, and reports any other") {
  const LayoutOf layout_of = GENERATE(LayoutOf{planar}, LayoutOf{interleaved});
  const std::string clear = GENERATE("clear=planes", "clear=rows");
  const Graph g =
      Pool{{2, 3, 9, 8}, {3, 3}, {2, 2}, {1, 1}}.subgraph(Opcode::MaxPoolGrad, layout_of);
  const compiler::Target target = host_setup().target;
  const search::Tiling tiling =
      search::parse_tiling(compiler::KernelGenerator(g, target).space(), clear).value();
  graph::Inputs inputs = graph::sample_inputs(g, 1);
  constexpr std::int64_t kPlane = 72;
  set(inputs.buffers[1], 0, kPlane - 1);
  set(inputs.buffers[1], 119, std::int64_t{0});
  check_kernel(g, host_setup(), tiling, inputs);

  const runtime::Kernel kernel =
      toolchain::compile_kernel(compiler::KernelGenerator(g, target).generate(tiling).text());
  for (const std::int64_t index : {std::int64_t{-1}, kPlane, std::int64_t{1} << 32U}) {
    CAPTURE(index);
    set(inputs.buffers[1], 1, index);
    std::vector<float> dx(6 * kPlane);
    const std::array<void*, 3> buffers{inputs.buffers[0].data(), inputs.buffers[1].data(),
                                       dx.data()};
    CHECK_FALSE(kernel.run(buffers.data(), nullptr, {}));
    const graph::Expected skipped = graph::reference(g, inputs)[0];
    CHECK(graph::relative_error(g.type(g.outputs[0]), dx.data(), skipped) <= skipped.tolerance);
  }
}

TEST_CASE("pooling that could not be exact is refused") {
  const Pool largest{{1, 1, 4096, 4096}, {2, 2}, {2, 2}};
  const Pool too_large{{1, 1, 4098, 4096}, {2, 2}, {2, 2}};
  CHECK_FALSE(compiler::unsupported(largest.subgraph(Opcode::MaxPool, planar)));
  CHECK(compiler::unsupported(too_large.subgraph(Opcode::MaxPool, planar)));
  CHECK_FALSE(compiler::unsupported(too_large.subgraph(Opcode::MaxPool, planar, false)));
  const Pool hollow{{1, 1, 5, 2}, {1, 2}, {1, 1}, {0, 1}, {1, 3}};
  CHECK(compiler::unsupported(hollow.subgraph(Opcode::AvgPool, planar)));
}

}  // namespace
}  // namespace aoe::test
