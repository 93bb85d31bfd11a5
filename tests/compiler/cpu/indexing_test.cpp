// Chains of every dtype, random numbers, and the indexing family.
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "compiler/toolchain/compiler.h"
#include "graph/analysis/integers.h"
#include "graph/composites.h"
#include "graph/cut.h"
#include "graph/operators.h"
#include "graph/quantization.h"
#include "graph/reference/reference.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::DType;
using graph::Graph;
using graph::ValueId;

constexpr int kDTypeCount = 8;

DType any_dtype(Draw& draw) { return static_cast<DType>(draw.between(0, kDTypeCount - 1)); }

Dims small_shape(Draw& draw) {
  Dims shape(draw.one_of({1, 2, 3, 3}));
  do {
    for (auto& size : shape) size = draw.one_of({1, 2, 3, 7, 16, 37, 130});
  } while (graph::contiguous(shape).elements() > 6000);
  return shape;
}

graph::TensorType typed_layout(Draw& draw, const Dims& shape, DType dtype) {
  return {dtype, shape, (draw.one_in(2) ? draw.strided(shape) : graph::contiguous(shape)).strides};
}

void give(Graph& g, Draw& draw, ValueId id) {
  g.output(id, typed_layout(draw, g.type(id).shape, g.type(id).dtype).strides);
}

template <typename Element>
void repeat(std::vector<std::byte>& buffer, const std::vector<Element>& pattern,
            std::size_t each = 1) {
  for (std::size_t i = 0; i < buffer.size() / sizeof(Element); ++i) {
    std::memcpy(&buffer[i * sizeof(Element)], &pattern[i / each % pattern.size()], sizeof(Element));
  }
}

TEST_CASE("a copy takes any dtype to any other, in any layout") {
  const int seed = GENERATE(from_range(seeds(2 * kDTypeCount)));
  INFO("seed " << seed);
  Draw draw(seed);
  const auto from = static_cast<DType>(seed % kDTypeCount);
  const DType to = seed / kDTypeCount % 2 == 0 ? from : any_dtype(draw);
  Graph g;
  give(
      g, draw,
      typed_pointwise(g, Opcode::Copy, {g.input(typed_layout(draw, small_shape(draw), from))}, to));
  check_drawn(g, setup_for(seed), draw);
}

TEST_CASE("each piece of a random typed graph matches the reference") {
  const int seed = GENERATE(from_range(seeds(12)));
  INFO("seed " << seed);
  Draw draw(seed);
  const Dims domain = small_shape(draw);
  Graph g;
  const auto operand = [&] {
    if (draw.one_in(5)) return g.constant(static_cast<double>(draw.between(-5, 6)) / 2);
    Dims shape = domain;
    for (auto& size : shape) size = draw.one_in(3) ? 1 : size;
    if (draw.one_in(8)) return uniform(g, g.input({DType::Int64, {}, {}}), shape);
    if (!draw.one_in(8)) return g.input(typed_layout(draw, shape, any_dtype(draw)));
    return g.add(Opcode::Iota, {}, {{"axis", Dims{0}}},
                 {graph::contiguous(shape, DType::Int64)})[0];
  };
  const std::vector ops{Opcode::Add, Opcode::Mul,     Opcode::Sub,  Opcode::Lt,
                        Opcode::Ne,  Opcode::Maximum, Opcode::Where};
  ValueId x = g.input(typed_layout(draw, domain, any_dtype(draw)));
  for (int step = 0; step < 3; ++step) {
    const Opcode op = ops[draw.random.below(ops.size())];
    std::vector operands{x, operand()};
    if (graph::operator_of(op).arity == 3) operands.push_back(operand());
    x = typed_pointwise(g, op, operands, any_dtype(draw));
  }
  if (draw.one_in(2)) {
    Dims shape = domain;
    const std::int64_t axis = draw.between(0, std::ssize(shape) - 1);
    shape[axis] = 1;
    x = g.add(draw.one_in(2) ? Opcode::Sum : Opcode::Amax, {x}, {{"axes", Dims{axis}}},
              {graph::contiguous(shape, any_dtype(draw))})[0];
  }
  give(g, draw, x);
  for (const graph::Piece& piece : cut(g)) check_drawn(piece.subgraph, setup_for(seed), draw);
}

TEST_CASE("every pointwise operator is exact at the ends of int64") {
  using Limits = std::numeric_limits<std::int64_t>;
  const Dims values{Limits::max(), Limits::min(), (1LL << 62) + 1, 0, -1, 1, 7, -3, 39};
  Graph g;
  const graph::TensorType type = graph::contiguous({81}, DType::Int64);
  const std::vector in{g.input(type), g.input(type), g.constant(-0x1p63), g.constant(2)};
  for (const graph::Operator& row : graph::operators()) {
    if (graph::has_zero_point({row.opcode})) continue;
    if (!row.formula || !graph::is_integer(*row.formula, {true, true, true, true})) continue;
    g.output(typed_pointwise(g, row.opcode, {in.begin(), in.begin() + row.arity}, DType::Int64),
             {1});
  }
  graph::Inputs inputs = sample_inputs(g, 1);
  repeat(inputs.buffers[0], values);
  repeat(inputs.buffers[1], values, values.size());
  check_default(g, setup_for(GENERATE(1, 11)), inputs);
}

TEST_CASE("narrow results round to even, wrap, and keep NaN") {
  const int seed = GENERATE(0, 1, 2, 7);
  Graph g;
  const ValueId x = g.input(graph::contiguous({43}));
  const ValueId bytes = g.input(graph::contiguous({43}));
  for (const DType dtype :
       {DType::BFloat16, DType::Float16, DType::Bool, DType::Int8, DType::Uint8}) {
    const ValueId narrow =
        cast(g, dtype == DType::Int8 || dtype == DType::Uint8 ? bytes : x, dtype);
    g.output(narrow, {1});
    // Also compare for equality, because the tolerance would let one wrong rounding pass.
    g.output(g.add(Opcode::Eq, {narrow, g.input(graph::contiguous({43}, dtype))}), {1});
  }
  graph::Inputs inputs = sample_inputs(g, 1);
  repeat<float>(inputs.buffers[0],
                {257, 259, 2049, 2051, -0.0F, 1e-6F, 65520, 3.4e38F, -INFINITY,
                 std::bit_cast<float>(0x7fffffff), std::bit_cast<float>(0x7f800001)});
  repeat<float>(inputs.buffers[1], {-1.75, 0.5, 200.5, 257, -129});
  const auto results = graph::evaluate(
      g, std::vector<const void*>{inputs.buffers[0].data(), inputs.buffers[1].data(),
                                  inputs.buffers[2].data(), inputs.buffers[3].data(),
                                  inputs.buffers[4].data(), inputs.buffers[5].data(),
                                  inputs.buffers[6].data()});
  for (std::size_t i = 0; i < 5; ++i) inputs.buffers[2 + i] = results[2 * i];
  check_default(g, setup_for(seed), inputs);
}

TEST_CASE("dropout draws the same numbers in any layout and tiling") {
  const int seed = GENERATE(from_range(seeds(4)));
  Draw draw(seed);
  const Dims shape{2, draw.one_of({3, 40}), 5, draw.one_of({7, 33})};
  Graph g;
  const ValueId x = g.input(draw.image(shape));
  const ValueId random = uniform(g, g.input({DType::Int64, {}, {}}), shape);
  const ValueId kept = typed_pointwise(g, Opcode::Lt, {random, g.constant(0.9)}, DType::Bool);
  g.output(kept, draw.image(shape).strides);
  g.output(g.add(Opcode::Mul, {g.add(Opcode::Mul, {x, kept}), g.scalar()}), g.type(x).strides);
  g.output(random, g.type(x).strides);
  check_drawn(g, setup_for(seed), draw);
}

TEST_CASE("take, argmax and cumsum match the reference") {
  const int seed = GENERATE(from_range(seeds(20)));
  INFO("seed " << seed);
  Draw draw(seed);
  Dims shape = small_shape(draw);
  const std::int64_t axis = draw.between(0, std::ssize(shape) - 1);
  Graph g;
  const ValueId x = g.input(typed_layout(draw, shape, any_dtype(draw)));
  if (seed % 4 == 0) {
    give(g, draw,
         g.add(Opcode::Argmax, {x}, {{"axis", Dims{axis}}, {"last", Dims{draw.between(0, 1)}}}));
  } else if (seed % 4 == 1) {
    give(g, draw, g.add(Opcode::Cumsum, {x}, {{"axis", Dims{axis}}}));
  } else {
    for (auto& size : shape) {
      if (size == 1) size = 3;
      if (draw.one_in(2)) size = 1;
    }
    shape[axis] = draw.one_of({1, 5, 40});
    const DType dtype = draw.one_in(3) ? DType::Int32 : DType::Int64;
    const ValueId y = take(g, x, g.input(typed_layout(draw, shape, dtype)), axis);
    g.output(y, g.type(y).strides);
  }
  check_drawn(g, setup_for(seed), draw);
}

TEST_CASE("argmax takes a NaN for the greatest") {
  Graph g;
  const ValueId x = g.input(graph::contiguous({3, 4}));
  g.output(g.add(Opcode::Argmax, {x}, {{"axis", Dims{1}}, {"last", Dims{GENERATE(0, 1)}}}), {1, 1});
  graph::Inputs inputs = sample_inputs(g, 1);
  repeat<float>(inputs.buffers[0], {1, NAN, INFINITY, NAN, NAN, 5, 5, 1, 2, 7, 7, -INFINITY});
  check_default(g, host_setup(), inputs);
}

TEST_CASE("an index out of range is a fault, and a tensor can index itself") {
  Graph g;
  const ValueId x = g.input(graph::contiguous({3}, DType::Int64));
  g.output(take(g, x, x, 0), {1});
  const compiler::Target target{target::host_chip()};
  const runtime::Kernel kernel = toolchain::compile_kernel(default_source(g, target).text());
  Dims result(3);
  const auto run = [&](Dims indices) {
    const std::vector<void*> buffers{indices.data(), result.data()};
    return kernel.run(buffers.data(), nullptr, {});
  };
  CHECK(run({2, -3, 1}));
  CHECK(result == Dims{1, 2, -3});
  for (const std::int64_t index : Dims{3, -4, std::numeric_limits<std::int64_t>::min()}) {
    CHECK(!run({0, index, 0}));
  }
}

}  // namespace
}  // namespace aoe::test
