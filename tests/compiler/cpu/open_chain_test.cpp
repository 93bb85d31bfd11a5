// Chains, embeddings and indexing with open sizes, far from the typical ones on both sides.
#include <array>
#include <cmath>

#include "compiler/toolchain/compiler.h"
#include "graph/analysis/chain.h"
#include "graph/analysis/open_sizes.h"
#include "graph/composites.h"
#include "graph/serialize.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace open_chains {
namespace {

using graph::Dims;
using graph::DType;
using graph::Graph;
using graph::ValueId;

Graph with_output(Graph g, ValueId id) {
  g.output(id, planar(g.type(id).shape).strides);
  return g;
}

/// A dense type whose axes lie in this order, outermost first.
graph::TensorType in_order(const Dims& shape, const Dims& order, DType dtype = DType::Float32) {
  graph::TensorType type{dtype, shape, Dims(shape.size())};
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    type.strides[order[i]] = stride;
    stride *= std::max<std::int64_t>(shape[order[i]], 1);
  }
  return type;
}

Graph rms_norm_of(const Dims& sizes) {
  Graph g;
  const ValueId x = g.input(planar({sizes[0], sizes[1], 72}));
  const ValueId y = graph::rms_norm(g, x, {2}, g.input(planar({1, 1, 72})), g.constant(1e-5)).y;
  return with_output(g, y);
}

/// A mean or a norm, of an image [sizes[0], channels, sizes[1], 3], over the axes given.
SizedSubgraph image_statistics(std::int64_t channels, const Dims& axes, const LayoutOf& layout_of,
                               bool normalises) {
  return [=](const Dims& sizes) {
    Graph g;
    const ValueId x = g.input(layout_of({sizes[0], channels, sizes[1], 3}));
    // A real mean gets its count as a scalar. Any divisor tests the same code.
    const auto mean = [&](ValueId id) {
      return g.add(Opcode::Div, {graph::sum(g, id, axes), g.constant(4096)});
    };
    ValueId y = mean(x);
    if (normalises) {
      const ValueId centred = g.add(Opcode::Sub, {x, y});
      const ValueId variance = mean(g.add(Opcode::Mul, {centred, centred}));
      y = g.add(Opcode::Mul, {centred, g.add(Opcode::Rsqrt, {variance})});
    }
    g.output(y, layout_of(g.type(y).shape).strides);
    return g;
  };
}

Graph softmax_of(const Dims& sizes) {
  Graph g;
  const ValueId scores = g.input(planar({sizes[0], 3, sizes[1]}));
  const ValueId masked = g.add(Opcode::Add, {scores, g.input(planar({sizes[0], 1, sizes[1]}))});
  const ValueId y = graph::softmax(g, masked, 2);
  return with_output(g, y);
}

/// Half of a rotary embedding, on heads that are slices of a wider tensor.
Graph rotation_of(const Dims& sizes) {
  const Dims shape{sizes[0], 3, sizes[1], 20};
  Graph g;
  const ValueId x = g.input({DType::Float32, shape, {sizes[1] * 200, 40, 200, 1}});
  const ValueId y = g.add(Opcode::Mul, {x, g.input(planar({1, 1, sizes[1], 20}))});
  return with_output(g, y);
}

Graph position_bias_of(const Dims& sizes) {
  Graph g;
  const ValueId place = g.add(Opcode::Iota, {}, {{"axis", Dims{1}}}, {planar({1, sizes[1]})})[0];
  const ValueId y = g.add(Opcode::Add, {g.input(planar(sizes)), place});
  return with_output(g, y);
}

/// A copy, or a sum of two inputs, with a random order of axes in each buffer.
SizedSubgraph draw_relayout(Draw& draw, bool adds) {
  const std::vector<Dims> orders{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {2, 1, 0}, {1, 2, 0}};
  std::array<Dims, 3> order;
  for (Dims& one : order) one = orders[draw.random.below(orders.size())];
  const std::int64_t width = draw.one_of({3, 21});
  return [=](const Dims& sizes) {
    const Dims shape{sizes[0], width, sizes[1]};
    Graph g;
    const ValueId x = g.input(in_order(shape, order[0]));
    const ValueId y = adds ? g.add(Opcode::Add, {x, g.input(in_order(shape, order[1]))})
                           : g.add(Opcode::Copy, {x});
    g.output(y, in_order(shape, order[2]).strides);
    return g;
  };
}

SizedSubgraph sum_over(const Dims& axes, const LayoutOf& layout_of) {
  return [=](const Dims& sizes) {
    Graph g;
    const ValueId y = graph::sum(g, g.input(layout_of(sizes)), axes);
    return with_output(g, y);
  };
}

/// Rows of a matrix that has 7 more columns, so that the two axes stay two loops.
graph::TensorType with_gaps(Dims shape) {
  const std::int64_t row = shape[1] + 7;
  return {DType::Float32, std::move(shape), {row, 1}};
}

/// Opens the sizes, and makes the typical extents as small or as large as asked.
graph::Subgraph opened(const SizedSubgraph& make, std::int64_t typical) {
  const std::vector instances{make({37, 41}), make({43, 47})};
  return graph::open_subgraph(instances, [&](const Dims&) { return typical; }).value().subgraph;
}

runtime::Kernel default_kernel(const graph::Subgraph& subgraph, int threads) {
  return toolchain::compile_kernel(default_source(subgraph, host_setup(threads).target).text());
}

const std::vector<Dims> kRuns{{1, 1}, {1, 5}, {2, 33}, {7, 2}, {3, 700}, {150, 9}};

TEST_CASE("a chain with open sizes is right at any size and tiling") {
  const int seed = GENERATE(from_range(seeds(22)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t channels = draw.one_of({5, 24, 70});
  const LayoutOf layout_of = draw.one_in(2) ? planar : interleaved;
  const std::vector<SizedSubgraph> makers{rms_norm_of,
                                          softmax_of,
                                          rotation_of,
                                          position_bias_of,
                                          image_statistics(channels, {2, 3}, layout_of, false),
                                          image_statistics(channels, {2, 3}, layout_of, true),
                                          image_statistics(channels, {0, 2, 3}, layout_of, true),
                                          image_statistics(channels, {1}, layout_of, true),
                                          draw_relayout(draw, false),
                                          draw_relayout(draw, true),
                                          sum_over({0, 1}, with_gaps)};
  const Dims typical{draw.one_of({1, 1, 6}), draw.one_of({2, 30, 300})};
  check_open(makers[seed % makers.size()], typical, kRuns, setup_for(seed), draw);
}

TEST_CASE("a sum over an open axis of no elements is 0") {
  const int seed = GENERATE(from_range(seeds(3)));
  CAPTURE(seed);
  Draw draw{seed};
  const auto columns = [](const Dims& sizes) { return sum_over({0}, planar)({sizes[0], 40}); };
  if (seed % 3 == 0) {
    check_open(columns, {500}, {{0}, {1}, {3}, {2000}}, host_setup(), draw, "band=8");
  } else {
    check_open(sum_over({seed % 3 == 1 ? 1 : 0}, planar), {40, 600},
               {seed % 3 == 1 ? Dims{3, 0} : Dims{0, 3}, {1, 1}}, host_setup(), draw);
  }
}

TEST_CASE("a sum that is far longer than the typical one keeps its accuracy") {
  // Adding 0.1 to one float stalls at 2^21, and is off by 1% long before.
  const bool two_loops = GENERATE(false, true);
  CAPTURE(two_loops);
  const graph::Subgraph open = opened(
      [&](const Dims& sizes) {
        Graph g;
        const Dims shape{sizes[0], sizes[1], two_loops ? 2 : 1};
        const ValueId x = g.input({DType::Float32, shape, {1, 0, two_loops ? 100 : 0}});
        const ValueId y = graph::sum(g, x, {1, 2});
        return with_output(g, y);
      },
      8);
  constexpr std::int64_t kTerms = 4'000'000;
  Dims sizes(open.open.typical.size(), 1);
  for (const graph::ChainAxis& axis : graph::merged_axes(open)) {
    if (axis.reduced && axis.extent_slot >= 0) sizes[axis.extent_slot] = kTerms;
  }
  std::vector<float> x(101, 0.1F);
  float total = 0;
  const std::array<void*, 2> buffers{x.data(), &total};
  REQUIRE(default_kernel(open, 1).run(buffers.data(), nullptr, {}, nullptr, sizes));
  CHECK(std::abs(total / (0.1 * kTerms * (two_loops ? 2 : 1)) - 1) < 1e-4);
}

TEST_CASE("a small call is one task, and a huge one has many, whatever the typical size") {
  const std::int64_t typical = GENERATE(2, 4096);
  const graph::Subgraph open = opened(rms_norm_of, typical);
  CHECK(graph::from_json(graph::to_json(open)) == open);
  const runtime::Kernel kernel = default_kernel(open, 4);
  const auto tasks = [&](std::int64_t rows) { return kernel.needs(Dims{rows}).tasks[0]; };
  CHECK(tasks(1) == 1);
  CHECK(tasks(5) == 1);
  CHECK(tasks(4096) == 4);
  CHECK(tasks(1'000'000) >= 32);
}

Graph look_up_of(const Dims& table, std::int64_t ids) {
  Graph g;
  const ValueId rows = g.input(planar(table));
  const ValueId given = g.input(graph::contiguous({ids}, DType::Int64));
  const ValueId y = g.add(Opcode::Embedding, {rows, given}, {}, {planar({ids, table[1]})})[0];
  return with_output(g, y);
}

/// Takes `count` indices along the axis. With `each`, they also vary along the other axes.
Graph take_of(const graph::TensorType& x, std::int64_t axis, std::int64_t count, bool each) {
  Dims shape = each ? x.shape : Dims(x.rank(), 1);
  shape[axis] = count;
  Graph g;
  const ValueId data = g.input(x);
  const ValueId y = graph::take(g, data, g.input(graph::contiguous(shape, DType::Int64)), axis);
  return with_output(g, y);
}

Graph argmax_of(const graph::TensorType& x, std::int64_t axis) {
  Graph g;
  const ValueId y = g.add(Opcode::Argmax, {g.input(x)}, {{"axis", Dims{axis}}, {"last", Dims{0}}});
  return with_output(g, y);
}

TEST_CASE("embeddings, indexing and integer chains with open sizes are right at any size") {
  const int seed = GENERATE(from_range(seeds(16)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t axis = draw.between(0, 2);
  const Dims order = draw.one_in(2) ? Dims{0, 1, 2} : Dims{2, 0, 1};
  const auto dtype = std::array{DType::Float32, DType::Int64, DType::Uint8}.at(draw.between(0, 2));
  const auto type = [=](const Dims& sizes, DType element) {
    return in_order({sizes[0], sizes[1], 9}, order, element);
  };
  const bool flag = draw.one_in(2);
  const std::vector<SizedSubgraph> makers{
      [=](const Dims& sizes) { return look_up_of({flag ? sizes[0] : 50, 40}, sizes[1]); },
      [=](const Dims& sizes) { return look_up_of(sizes, flag ? 3 : sizes[0] + 1); },
      [=](const Dims& sizes) { return take_of(type(sizes, dtype), axis, sizes[0] + 2, flag); },
      [=](const Dims& sizes) { return take_of(type(sizes, dtype), axis, flag ? 1 : 4, false); },
      [=](const Dims& sizes) { return argmax_of(type(sizes, dtype), axis); },
      [=](const Dims& sizes) {
        Graph g;
        const ValueId y =
            g.add(Opcode::Cumsum, {g.input(type(sizes, dtype))}, {{"axis", Dims{axis}}});
        return with_output(g, y);
      },
      [=](const Dims& sizes) {
        Graph g;
        const ValueId y = graph::sum(g, g.input(type(sizes, DType::Int64)), {axis});
        return with_output(g, y);
      },
      [=](const Dims& sizes) {
        Graph g;
        const ValueId place = g.add(Opcode::Iota, {}, {{"axis", Dims{1}}},
                                    {graph::contiguous({1, sizes[1], 1}, DType::Int64)})[0];
        const ValueId x = g.input(type(sizes, DType::Int64));
        const ValueId y = graph::typed_pointwise(g, Opcode::Sub, {x, place}, DType::Int64);
        return with_output(g, y);
      }};
  const Dims typical{draw.one_of({1, 6}), draw.one_of({2, 300})};
  check_open(makers[seed % makers.size()], typical, kRuns, setup_for(seed), draw);
}

TEST_CASE("an index into an empty axis is a fault, and so is its argmax") {
  const std::vector<SizedSubgraph> makers{
      [](const Dims& sizes) { return look_up_of({sizes[0], 1}, 1); },
      [](const Dims& sizes) { return take_of(planar({sizes[0]}), 0, 1, false); },
      [](const Dims& sizes) { return argmax_of(planar({sizes[0]}), 0); }};
  for (const SizedSubgraph& make : makers) {
    const runtime::Kernel kernel = default_kernel(opened(make, 10), 1);
    float x = 1;
    std::array<std::int64_t, 2> others{};
    for (const std::int64_t length : {0, 1}) {
      const std::array<void*, 3> buffers{length == 0 ? nullptr : &x, others.data(), &others[1]};
      CHECK(kernel.run(buffers.data(), nullptr, {}, nullptr, Dims{length}) == (length == 1));
    }
  }
}

}  // namespace
}  // namespace open_chains
}  // namespace aoe::test
