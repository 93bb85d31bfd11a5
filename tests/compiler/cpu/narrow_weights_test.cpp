// Products of floats with weights that stay 4- or 8-bit.
#include <cstring>
#include <limits>

#include "tests/catch.h"
#include "tests/compiler/harness.h"

namespace aoe::test {
namespace {

struct NarrowCase {
  std::int64_t rows = 1;
  std::int64_t depth = 1;
  std::int64_t columns = 1;
  std::int64_t block = 1;
  std::int64_t bits = 4;
};

graph::Subgraph narrow_product(const NarrowCase& sizes, Draw& draw) {
  using graph::DType;
  graph::Subgraph graph;
  const graph::Role role = draw.one_in(6) ? graph::Role::Tensor : graph::Role::Constant;
  const auto weight = [&](const graph::Dims& shape, DType dtype) {
    graph::TensorType type = draw.strided(shape);
    type.dtype = dtype;
    return graph.input(type, role);
  };
  const DType dtype = draw.one_in(2) ? DType::Int8 : DType::Uint8;
  const std::int64_t blocks = (sizes.depth + sizes.block - 1) / sizes.block;
  const graph::Dims zeros{draw.one_in(3) ? 1 : blocks, draw.one_in(3) ? 1 : sizes.columns};
  const graph::Dims result{sizes.rows, sizes.columns};
  graph::ValueId y = graph.add(
      graph::Opcode::DequantizeMatmul,
      {graph.input(draw.strided({sizes.rows, sizes.depth})),
       weight({sizes.depth, sizes.columns}, dtype), weight({blocks, sizes.columns}, DType::Float32),
       weight(draw.one_in(4) ? graph::Dims{} : zeros, dtype)},
      {{"block", graph::Dims{sizes.block}}, {"bits", graph::Dims{sizes.bits}}},
      {graph::contiguous(result)})[0];
  if (draw.one_in(2)) {
    y = graph.add(graph::Opcode::Add, {y, weight({1, sizes.columns}, DType::Float32)});
    y = graph.add(graph::Opcode::Mul, {y, graph.input(draw.strided(result))});
  }
  graph.output(y, draw.strided(result).strides);
  return graph;
}

TEST_CASE("products with narrow weights match the reference") {
  for (const int seed : seeds(36)) {
    CAPTURE(seed);
    Draw draw(seed);
    const std::int64_t depth = draw.one_in(4) ? draw.between(257, 900) : draw.between(1, 100);
    const graph::Subgraph subgraph = narrow_product(
        {draw.one_in(3) ? 1 : draw.between(2, 30), depth, draw.between(1, 140),
         draw.one_of({16, 32, 384, depth, draw.between(1, depth + 3)}), draw.one_in(3) ? 8 : 4},
        draw);
    const Setup setup = setup_for(seed);
    const compiler::KernelGenerator generator(subgraph, setup.target);
    const search::Tiling tiling =
        draw.one_in(4) ? generator.space().default_tiling() : draw_tiling(generator.space(), draw);
    check_kernel(subgraph, setup, tiling, graph::sample_inputs(subgraph, seed));
  }
}

TEST_CASE("narrow weights give infinities for an infinite activation, and not for a huge one") {
  const float activation = GENERATE(1e34F, std::numeric_limits<float>::infinity());
  for (const char* widen : {"widen=registers", "widen=scratch"}) {
    Draw draw(1);
    const graph::Subgraph subgraph = narrow_product({2, 40, 24, 16, 4}, draw);
    graph::Inputs inputs = graph::sample_inputs(subgraph, 1);
    std::memcpy(inputs.buffers[0].data(), &activation, sizeof activation);
    const compiler::KernelGenerator generator(subgraph, host_setup().target);
    check_kernel(subgraph, host_setup(), draw_tiling(generator.space(), draw, widen), inputs);
  }
}

TEST_CASE("packed 4-bit weights take little more than their bits and scales") {
  Draw draw(2);
  const graph::Subgraph subgraph = narrow_product({1, 576, 1536, 32, 4}, draw);
  const std::int64_t bytes = default_source(subgraph, host_setup().target).prepared_bytes;
  CHECK(bytes >= 576 * 1536 / 32 * (16 + 4));
  CHECK(bytes <= 576 * 1536 / 32 * (16 + 4 + 1));
}

}  // namespace
}  // namespace aoe::test
