// Products of floats with weights that stay 4- or 8-bit.
#include <cmath>
#include <cstring>
#include <limits>

#include "tests/catch.h"
#include "tests/compiler/cpu/dot_setup.h"

namespace aoe::test {
namespace {

struct NarrowCase {
  std::int64_t rows = 1;
  std::int64_t depth = 1;
  std::int64_t columns = 1;
  std::int64_t block = 1;
  std::int64_t bits = 4;
  bool may_round = false;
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
  graph::Attributes attributes{{"block", graph::Dims{sizes.block}},
                               {"bits", graph::Dims{sizes.bits}}};
  if (sizes.may_round) attributes["activation_bits"] = graph::Dims{8};
  graph::ValueId y = graph.add(
      graph::Opcode::DequantizeMatmul,
      {graph.input(draw.strided({sizes.rows, sizes.depth})),
       weight({sizes.depth, sizes.columns}, dtype), weight({blocks, sizes.columns}, DType::Float32),
       weight(draw.one_in(4) ? graph::Dims{} : zeros, dtype)},
      attributes, {graph::contiguous(result)})[0];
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

TEST_CASE("one kernel multiplies any number of rows by narrow weights") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw(seed);
  NarrowCase sizes{1,
                   draw.between(1, 300),
                   draw.between(1, 90),
                   draw.one_of({16, 32, 128}),
                   seed % 3 == 0 ? 8 : 4,
                   seed % 3 == 2};
  const auto make = [&](const graph::Dims& rows) {
    sizes.rows = rows[0];
    Draw same(seed);
    return narrow_product(sizes, same);
  };
  check_open(make, {draw.one_of({2, 128})}, {{1}, {2}, {5}, {7}, {16}, {143}}, dot_setup(seed),
             draw);
}

/// Gives every activation one of 255 steps, and every run of them the largest, so that rounding
/// changes none. The first row has the extreme sums.
void fill_with_steps(const graph::TensorType& type, std::int64_t block, Draw& draw,
                     std::vector<std::byte>& buffer) {
  for (std::int64_t row = 0; row < type.shape[0]; ++row) {
    for (std::int64_t k = 0; k < type.shape[1]; ++k) {
      const std::int64_t steps = row == 0 || k % 16 == 0 ? -127 : draw.between(-127, 127);
      const float value =
          std::ldexp(static_cast<float>(steps), static_cast<int>((row + k / block) % 4) - 8);
      std::memcpy(&buffer[4 * (row * type.strides[0] + k * type.strides[1])], &value, sizeof value);
    }
  }
}

TEST_CASE("products of rounded activations lose nothing but that rounding") {
  const int seed = GENERATE(from_range(seeds(8)));
  CAPTURE(seed);
  Draw draw(seed);
  const std::int64_t block = draw.one_of({16, 32, 32, 128, 512});
  graph::Subgraph subgraph = narrow_product(
      {draw.between(1, 12), draw.between(1, 600), draw.between(1, 60), block, 4, true}, draw);
  graph::Inputs inputs = graph::sample_inputs(subgraph, seed);
  fill_with_steps(subgraph.type(subgraph.inputs[0]), block, draw, inputs.buffers[0]);
  const bool is_signed = subgraph.type(subgraph.inputs[1]).dtype == graph::DType::Int8;
  std::fill_n(inputs.buffers[1].begin(), inputs.buffers[1].size() / 2,
              is_signed ? std::byte{7} : std::byte{15});
  const Setup setup = dot_setup(seed);
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  const auto buffers = run_kernel(subgraph, setup, draw_tiling(space, draw), inputs);
  if (buffers.empty()) return;
  subgraph.nodes[0].attributes.erase("activation_bits");
  const graph::Expected expected = graph::reference(subgraph, inputs)[0];
  CHECK(graph::relative_error(subgraph.type(subgraph.outputs[0]), buffers.back().data(),
                              expected) <= expected.tolerance);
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
