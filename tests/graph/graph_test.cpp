// Building graphs, reading them back, and their keys and costs.
#include "graph/graph.h"

#include <cmath>
#include <random>
#include <set>

#include "graph/analysis/cost.h"
#include "graph/composites.h"
#include "graph/key.h"
#include "graph/operators.h"
#include "graph/reference/reference.h"
#include "graph/serialize.h"
#include "tests/catch.h"

using namespace aoe::graph;

namespace {

Graph with_output(Graph graph, ValueId y) {
  graph.output(y, graph.type(y).strides);
  return graph;
}

Graph linear(const TensorType& a, const TensorType& b) {
  Graph g;
  const ValueId product = g.add(Opcode::Matmul, {g.input(a), g.input(b)});
  Dims row(a.rank(), 1);
  row.back() = b.shape.back();
  const ValueId y = g.add(Opcode::Add, {product, g.input(contiguous(row))});
  return with_output(g, y);
}

Graph conv(const TensorType& x, const Dims& w, std::optional<Opcode> activation = {},
           std::int64_t dilation = 1) {
  Graph g;
  const Attributes window{{"stride", Dims{1, 1}},
                          {"pad", Dims{w[2] / 2, w[3] / 2}},
                          {"dilation", Dims{dilation, dilation}},
                          {"groups", Dims{1}}};
  ValueId y = g.add(Opcode::Conv, {g.input(x), g.input(contiguous(w))}, window,
                    {contiguous({x.shape[0], w[0], x.shape[2], x.shape[3]})})[0];
  if (activation) y = g.add(*activation, {y});
  return with_output(g, y);
}

Graph softmax_graph(const TensorType& x, std::int64_t axis) {
  Graph g;
  const ValueId y = softmax(g, g.input(x), axis);
  return with_output(g, y);
}

Graph scaled(double factor) {
  Graph g;
  const ValueId y = g.add(Opcode::Mul, {g.input(contiguous({4})), g.constant(factor)});
  return with_output(g, y);
}

std::string matmul_variant(const Dims& strides, bool relu, int threads) {
  Subgraph subgraph;
  const ValueId left = subgraph.input(contiguous({8, 8}));
  TensorType right = contiguous({8, 8});
  right.strides = strides;
  ValueId result = subgraph.add(Opcode::Matmul, {left, subgraph.input(right)});
  if (relu) result = subgraph.add(Opcode::Relu, {result});
  subgraph.output(result, {8, 1});
  return make_key(subgraph, threads).variant;
}

std::string key(const Graph& graph) { return make_key(graph, 2).text(); }

void collect_operands(const Formula& formula, std::set<double>& used) {
  if (formula.primitive == Primitive::Operand) used.insert(formula.number);
  for (const Formula& operand : formula.operands) collect_operands(operand, used);
}

}  // namespace

TEST_CASE("tensor types have the right strides and spans, and limits on their size") {
  CHECK(channels_last({2, 3, 4, 5}).strides == Dims{60, 1, 15, 3});
  CHECK(TensorType{DType::Float32, {3, 4}, {10, 0}}.span() == 21);
  CHECK(contiguous({3, 0}).span() == 0);
  CHECK_THROWS_WITH(contiguous({1LL << 32, 1LL << 32}), mentions("too large"));
  CHECK_THROWS_WITH(validate({DType::Float32, {3}, {1LL << 62}}), mentions("too large"));
  CHECK_THROWS_WITH(validate({DType::Float32, {3}, {-1}}), mentions("negative"));
}

TEST_CASE("each row of the table has its own name, and a formula over its operands") {
  for (const Operator& row : operators()) {
    INFO(row.name);
    CHECK(opcode_named(row.name) == row.opcode);
    CHECK(&operator_of(row.opcode) == &row);
    if (!row.formula) continue;
    std::set<double> used;
    collect_operands(*row.formula, used);
    CHECK(used.size() == row.arity);
    CHECK(*used.rbegin() + 1 == static_cast<double>(row.arity));
  }
}

TEST_CASE("a node that does not fit its operator is refused, and leaves the graph unchanged") {
  Graph g;
  const ValueId a = g.input(contiguous({2, 3}));
  const ValueId b = g.input(contiguous({2, 4}));
  const ValueId y = g.add(Opcode::Relu, {a});
  const Graph before = g;
  CHECK_THROWS_WITH(g.add(Opcode::Add, {a, b}), mentions("add(2x3, 2x4)"));
  CHECK_THROWS_WITH(g.add(Opcode::Add, {a}), mentions("2 operands"));
  CHECK_THROWS_WITH(g.add(Opcode::Add, {a, a}, {{"alpha", 2.0}}), mentions("no attribute alpha"));
  CHECK_THROWS_WITH(g.add(Opcode::Matmul, {a, b}), mentions("inner sizes"));
  CHECK_THROWS_WITH(g.add(Opcode::Sum, {a}, {{"axes", Dims{2}}}), mentions("axes"));
  CHECK_THROWS_WITH(g.add(opcode_named("rulu"), {a}), mentions("not in the table"));
  CHECK_THROWS_WITH(g.add(Opcode::Relu, {99}), mentions("undefined"));
  CHECK_THROWS_WITH(g.output(y, {1, 1}), mentions("overlap"));
  CHECK_THROWS_WITH(g.output(a, {3, 1}), mentions("input"));
  CHECK_THROWS_WITH(conv(contiguous({1, 3, 8, 8}), {4, 2, 3, 3}), mentions("3 channels"));
  CHECK(g == before);
}

TEST_CASE("a graph survives a round trip through JSON, with its infinities and opaque nodes") {
  for (const Graph& g : {conv(channels_last({2, 3, 8, 8}), {4, 3, 3, 3}, Opcode::Relu),
                         scaled(-INFINITY), scaled(0.1), scaled(2)}) {
    CHECK(from_json(to_json(g)) == g);
  }
  Graph opaque;
  opaque.add_opaque("sort", {opaque.input(contiguous({4}))}, {contiguous({4})});
  CHECK(from_json(to_json(opaque)) == opaque);
  CHECK(std::isnan(from_json(to_json(scaled(NAN))).nodes[0].real("value")));
  CHECK_THROWS_WITH(from_json(R"({"version": 2})"), mentions("version 2"));
}

TEST_CASE("damaged JSON is refused, or is a graph that can be computed") {
  const std::string text = to_json(conv(contiguous({2, 3, 5, 5}), {4, 3, 3, 3}, Opcode::Relu));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string damaged = text;
    damaged[text.find_first_of("0123456789", random() % (text.size() - 2))] =
        "0123456789-\"]"[random() % 13];
    Graph g;
    try {
      g = from_json(damaged);
    } catch (const std::invalid_argument&) {
      ++refused;
      continue;
    }
    REQUIRE(reference(g, sample_inputs(g, 0)).size() == g.outputs.size());
  }
  CHECK(refused > 300);
  CHECK(refused < 1000);
  CHECK_THROWS_AS(from_json(text.substr(0, 100)), std::invalid_argument);
}

TEST_CASE("equivalent forms of one computation have the same key") {
  const std::string flat = key(linear(contiguous({6, 4}), contiguous({4, 5})));
  CHECK_THAT(flat, mentions("matmul.f32/1x6x5x4/nn.add.t2."));
  CHECK(key(linear(contiguous({1, 6, 4}), contiguous({1, 4, 5}))) == flat);
  CHECK(key(linear(contiguous({2, 3, 4}), contiguous({1, 4, 5}))) == flat);
  CHECK(key(linear(contiguous({6, 1, 4}), contiguous({1, 4, 5}))) == flat);
  CHECK(key(softmax_graph(contiguous({2, 3, 1, 7}), 3)) ==
        key(softmax_graph(contiguous({6, 7}), 1)));
  CHECK(key(softmax_graph(channels_last({2, 7, 3, 1}), 1)) ==
        key(softmax_graph(contiguous({6, 7}), 1)));
  CHECK(key(conv(contiguous({1, 3, 8, 8}), {4, 3, 1, 1}, {}, 2)) ==
        key(conv({DType::Float32, {1, 3, 8, 8}, {7, 64, 8, 1}}, {4, 3, 1, 1})));
}

TEST_CASE("a layout, an epilogue, a constant or a thread count makes another variant") {
  const Graph plain = conv(contiguous({2, 3, 8, 8}), {4, 3, 3, 3});
  const TensorType sliced{DType::Float32, {2, 3, 4}, {16, 4, 1}};
  const std::vector<std::pair<aoe::support::Key, aoe::support::Key>> pairs{
      {make_key(plain, 2), make_key(plain, 3)},
      {make_key(plain, 2), make_key(conv(channels_last({2, 3, 8, 8}), {4, 3, 3, 3}), 2)},
      {make_key(plain, 2), make_key(conv(contiguous({2, 3, 8, 8}), {4, 3, 3, 3}, Opcode::Relu), 2)},
      {make_key(scaled(2), 2), make_key(scaled(3), 2)},
      {make_key(linear(contiguous({6, 4}), contiguous({4, 5})), 2),
       make_key(linear(sliced, contiguous({1, 4, 5})), 2)}};
  for (const auto& [a, b] : pairs) {
    CHECK(a.family == b.family);
    CHECK(a.sizes == b.sizes);
    CHECK(a.variant != b.variant);
    CHECK(b.text().find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.+/") ==
          std::string::npos);
  }
  CHECK(make_key(softmax_graph(contiguous({6, 7}), 1), 2).family ==
        make_key(softmax_graph(contiguous({9, 2}), 1), 2).family);
  CHECK(key(softmax_graph(contiguous({7, 7}), 0)) != key(softmax_graph(contiguous({7, 7}), 1)));
}

TEST_CASE("an attribute that the key does not know changes it, on any node") {
  for (const Graph& g : {conv(contiguous({2, 3, 8, 8}), {4, 3, 3, 3}, Opcode::Relu),
                         linear(contiguous({6, 4}), contiguous({4, 5})),
                         softmax_graph(contiguous({6, 7}), 1), scaled(2)}) {
    std::set<std::string> keys{key(g)};
    // Pooling has an attribute "size" that the key does know.
    const std::vector<Attributes> extras{
        {{"bits", Dims{4}}}, {{"bits", Dims{8}}}, {{"bits", 4.0}}, {{"size", Dims{4}}}};
    for (std::size_t n = 0; n < g.nodes.size(); ++n) {
      for (const Attributes& extra : extras) {
        Graph changed = g;
        changed.nodes[n].attributes.insert(extra.begin(), extra.end());
        keys.insert(key(changed));
      }
    }
    CHECK(keys.size() == 1 + extras.size() * g.nodes.size());
  }
}

TEST_CASE("the fields in which two variants differ are named") {
  const std::string plain = matmul_variant({8, 1}, false, 2);
  CHECK(differing_fields(plain, matmul_variant({8, 1}, false, 4)) == "thread count");
  CHECK(differing_fields(plain, matmul_variant({1, 8}, false, 2)) == "layout");
  CHECK(differing_fields(plain, matmul_variant({9, 1}, false, 2)) == "strides or constants");
  CHECK(differing_fields(plain, matmul_variant({8, 1}, true, 1)) == "epilogue and thread count");
}

TEST_CASE("a subgraph has a description, a count of operations and a size") {
  const Graph g = conv(contiguous({2, 3, 8, 8}), {4, 3, 3, 3}, Opcode::Relu);
  CHECK(describe(g) == "conv+relu 2x3x8x8 * 4x3x3x3");
  CHECK(flops(g) == 2 * 4 * 8 * 8 * (2 * 27 + 1));
  CHECK(buffer_bytes(g) == 4 * (2 * 3 * 64 + 4 * 27 + 2 * 4 * 64));
}
