#include "graph/cut.h"

#include <map>
#include <random>

#include "graph/analysis/fusion.h"
#include "graph/composites.h"
#include "graph/key.h"
#include "graph/reference/array.h"
#include "tests/catch.h"

using namespace aoe::graph;

namespace {

using Names = std::vector<std::string>;

Names piece_names(Graph graph, const std::vector<ValueId>& outputs) {
  graph.outputs = outputs;
  Names names;
  for (const Piece& piece : cut(graph)) names.push_back(op_name(piece.subgraph));
  return names;
}

/// Every value broadcasts to 4x4.
Graph random_graph(std::mt19937& random) {
  Graph g;
  std::vector ids{g.input(contiguous({4, 4})), g.input(contiguous({1, 4})),
                  g.input(contiguous({4, 1})),
                  g.add(Opcode::Iota, {}, {{"axis", Dims{0}}}, {contiguous({4, 4})})[0]};
  for (int i = 0; i < 16; ++i) {
    const ValueId a = ids[ids.size() - 1 - random() % 3];
    const ValueId b = ids[random() % ids.size()];
    const auto choice = random() % 6;
    if (choice < 2 && g.type(a).shape[1] == g.type(b).shape[0]) {
      ids.push_back(g.add(Opcode::Tanh, {g.add(Opcode::Matmul, {a, b})}));
    } else if (choice == 2) {
      ids.push_back(mean(g, a, {static_cast<std::int64_t>(random() % 2)}));
    } else {
      ids.push_back(g.add(choice == 3 ? Opcode::Sub : Opcode::Maximum, {a, b}));
    }
    if (i == 15 || random() % 6 == 0) g.outputs.push_back(ids.back());
  }
  return g;
}

}  // namespace

TEST_CASE("a heavy operator fuses the epilogue whose intermediate values have no other reader") {
  Graph g;
  const ValueId x = g.input(contiguous({4, 4}));
  const ValueId biased =
      g.add(Opcode::Add, {g.add(Opcode::Matmul, {x, x}), g.input(contiguous({1, 4}))});
  const ValueId y = g.add(Opcode::Mul, {biased, g.add(Opcode::Sigmoid, {biased})});
  CHECK(piece_names(g, {y}) == Names{"matmul+add+sigmoid+mul"});
  CHECK(piece_names(g, {biased, y}) == Names{"matmul+add", "sigmoid+mul"});

  const ValueId joined =
      g.add(Opcode::Relu, {g.add(Opcode::Add, {y, g.add(Opcode::Matmul, {y, x})})});
  CHECK(piece_names(g, {joined}) == Names{"matmul+add+sigmoid+mul", "matmul+add+relu"});
}

TEST_CASE("a norm fuses with what follows it, unless that reduces other axes") {
  Graph g;
  const ValueId x = g.input(contiguous({4, 3, 5}));
  const auto channels = [&] { return g.input(contiguous({1, 3, 1})); };
  const Normalized norm = batch_norm(g, x, {channels(), channels()}, g.scalar());
  const RunningStats next = update_running_stats(g, norm, {channels(), channels()}, g.scalar());
  const ValueId y = g.add(Opcode::Relu, {norm.y});
  CHECK(piece_names(g, {y, next.mean, next.variance, norm.moments.rstd}).size() == 1);

  const LossTargets targets{
      g.input(contiguous({4, 1, 5}, DType::Int64)), {}, -100, LossReduction::None};
  const ValueId each = nll_loss(g, log_softmax(g, x, 1), targets).loss;
  CHECK(piece_names(g, {each}).size() == 1);
  const ValueId loss = g.add(Opcode::Sum, {each}, {{"axes", Dims{0, 1, 2}}});
  CHECK(piece_names(g, {loss}).size() == 2);
}

TEST_CASE("nothing fuses around an opaque node") {
  Graph g;
  const ValueId a = g.add(Opcode::Exp, {g.input(contiguous({4}))});
  const ValueId sorted = g.add_opaque("sort", {a}, {contiguous({4})})[0];
  const ValueId y = g.add(Opcode::Add, {a, sorted});
  CHECK(piece_names(g, {y}) == Names{"exp", "sort", "add"});
  g.outputs = {y};
  const std::vector<Piece> pieces = cut(g);
  CHECK((!pieces.at(0).opaque && pieces.at(1).opaque && !pieces.at(2).opaque));
}

TEST_CASE("the pieces of a random graph, run in order, compute the whole graph") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const Graph g = random_graph(random);
    const Inputs inputs = sample_inputs(g, trial);
    std::map<ValueId, std::vector<std::byte>> buffers;
    for (std::size_t i = 0; i < g.inputs.size(); ++i) buffers[g.inputs[i]] = inputs.buffers[i];
    for (const Piece& piece : cut(g)) {
      validate(piece.subgraph);
      REQUIRE(why_not_subgraph(piece.subgraph).value_or("").empty());
      Inputs own;
      for (const ValueId id : piece.inputs) own.buffers.push_back(buffers.at(id));
      const std::vector<Expected> results = reference(piece.subgraph, own);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const TensorType& type = g.type(piece.outputs[i]);
        buffers[piece.outputs[i]].resize(type.span() * sizeof(float));
        exact::write({type.shape, results[i].values}, type, buffers[piece.outputs[i]].data());
      }
    }
    const std::vector<Expected> whole = reference(g, inputs);
    for (std::size_t i = 0; i < whole.size(); ++i) {
      const ValueId id = g.outputs[i];
      REQUIRE(relative_error(g.type(id), buffers.at(id).data(), whole[i]) < whole[i].tolerance);
    }
  }
}
