#include "graph/analysis/recurrence.h"

#include <array>

#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

TEST_CASE("LSTMs, GRUs and their gradients are right, with fixed sizes and in a bucket") {
  const int seed = GENERATE(from_range(seeds(8)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::array ops{Opcode::Lstm, Opcode::LstmGrad, Opcode::Gru, Opcode::GruGrad};
  const Opcode op = ops.at(seed % 4);
  const graph::Recurrence layer =
      graph::recurrence_of(op, {draw.between(2, 9), draw.between(1, 13)},
                           {0, draw.one_in(4) ? 32 : draw.between(1, 50)});
  const auto layout_of = [&](const graph::Dims& shape) {
    return draw.one_in(3) ? draw.strided(shape) : planar(shape);
  };
  graph::Graph g;
  for (const graph::Dims& shape : layer.operand_shapes()) {
    const bool constant = shape.size() == 2 && draw.one_in(3);
    g.input(layout_of(shape), constant ? graph::Role::Constant : graph::Role::Tensor);
  }
  std::vector<graph::TensorType> results;
  for (const graph::Dims& shape : layer.result_shapes()) results.push_back(layout_of(shape));
  g.outputs = g.add(op, g.inputs, {{"reverse", graph::Dims{draw.between(0, 1)}}}, results);
  if (seed / 4 % 2 == 0) {
    check_drawn(g, setup_for(seed), draw);
  } else {
    check_bucket(g, setup_for(seed), draw);
  }
}

}  // namespace
}  // namespace aoe::test
