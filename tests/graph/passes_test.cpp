// A pass may change rounding and nothing else. Small graphs of the patterns that the passes match
// are run on NaNs, infinities, zeros and ties, before and after each level of optimisation.
#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "graph/key.h"
#include "graph/optimize.h"
#include "graph/reference/reference.h"
#include "tests/catch.h"
#include "tests/graph/networks.h"

namespace aoe::graph {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kLowest = std::numeric_limits<float>::lowest();

using Floats = std::vector<float>;
using Contents = std::vector<std::shared_ptr<const char>>;

/// Rounds every node's result to its dtype, which the float64 reference does not do for float32.
Floats run_node_by_node(const Graph& graph, const Contents& inputs) {
  std::map<ValueId, const void*> addresses;
  std::vector<std::vector<std::byte>> results;
  for (std::size_t i = 0; i < inputs.size(); ++i) addresses[graph.inputs[i]] = inputs[i].get();
  const auto dense = [&](ValueId id) {
    return contiguous(graph.type(id).shape, graph.type(id).dtype);
  };
  for (const Node& node : graph.nodes) {
    Graph alone;
    std::vector<const void*> operands;
    std::vector<TensorType> types;
    for (const ValueId id : node.inputs) {
      alone.input(dense(id));
      operands.push_back(addresses.at(id));
    }
    for (const ValueId id : node.outputs) types.push_back(dense(id));
    alone.outputs = alone.add(node.op, alone.inputs, node.attributes, types);
    std::size_t i = 0;
    for (std::vector<std::byte>& result : evaluate(alone, operands)) {
      addresses[node.outputs[i++]] = results.emplace_back(std::move(result)).data();
    }
  }
  const auto* first = static_cast<const float*>(addresses.at(graph.outputs[0]));
  return {first, first + graph.type(graph.outputs[0]).elements()};
}

/// A graph with the contents of its inputs. Ordinary numbers are small and whole, so that sums are
/// exact in any order and ties are common.
struct Example : Network {
  explicit Example(std::uint64_t seed) : random(seed) {}

  bool one_in(std::uint64_t n) { return random() % n == 0; }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  }

  ValueId given(const Dims& shape, Floats numbers, Role role = Role::Tensor) {
    const auto owner = std::make_shared<Floats>(std::move(numbers));
    contents.emplace_back(owner, reinterpret_cast<const char*>(owner->data()));
    return input(contiguous(shape), role);
  }

  /// A random input. Half of them contain one of the special values.
  ValueId random_input(const Dims& shape,
                       std::initializer_list<float> special = {kNan, kInf, -kInf, -0.F},
                       Role role = Role::Tensor) {
    Floats numbers(contiguous(shape).elements());
    for (float& value : numbers) value = static_cast<float>(random() % 7) - 3;
    if (one_in(2)) numbers[random() % numbers.size()] = one_of(special);
    return given(shape, std::move(numbers), role);
  }

  /// A random mask, in which whole rows are often `rare`.
  ValueId mask(const Dims& shape, float usual, float rare) {
    Floats numbers(contiguous(shape).elements());
    bool whole_row = false;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (i % shape.back() == 0) whole_row = one_in(4);
      numbers[i] = whole_row || one_in(3) ? rare : usual;
    }
    return given(shape, std::move(numbers));
  }

  ValueId with(Opcode op, ValueId x, double number) {
    return add(op, {x, constant(static_cast<float>(number))});
  }
  ValueId perhaps_rounded(ValueId x) {
    if (one_in(8)) values[x].type.dtype = DType::BFloat16;
    return x;
  }

  /// Sometimes appends an operator that magnifies a change in the last bit, or in the sign of a
  /// zero.
  ValueId perhaps_discontinuous(ValueId x) {
    if (one_in(2)) return x;
    if (one_in(3)) x = transpose(*this, add(Opcode::Neg, {x}));
    if (one_in(4))
      return cast(*this, typed_pointwise(*this, Opcode::Ge, {x, constant(1)}, DType::Bool),
                  DType::Float32);
    return add(
        one_of({Opcode::Floor, Opcode::Round, Opcode::Ceil, Opcode::Reciprocal, Opcode::Sign}),
        {x});
  }

  std::mt19937_64 random;
  Contents contents;
};

ValueId scaled_layer(Example& g) {
  const bool image = g.one_in(2);
  const Dims along = image ? Dims{1, 3, 1, 1} : Dims{1, 3};
  const ValueId x = g.random_input(image ? Dims{1, 2, 3, 3} : Dims{9, 2});
  const ValueId w = g.random_input(image ? Dims{3, 2, 1, 1} : Dims{2, 3}, {0, 7, 7, kInf, 1e-30F},
                                   Role::Constant);
  const Attributes window{
      {"stride", Dims{1, 1}}, {"dilation", Dims{1, 1}}, {"pad", Dims{0, 0}}, {"groups", Dims{1}}};
  ValueId y = image ? g.add(Opcode::Conv, {x, w}, window, {contiguous({1, 3, 3, 3})})[0]
                    : g.add(Opcode::Matmul, {x, w});
  for (int steps = g.one_of({1, 2, 3}); steps > 0; --steps) {
    ValueId operand =
        g.random_input(along, {0, 6, 0.1F, kInf, -kInf, kNan, 3e38F, 1e-30F}, Role::Constant);
    if (g.one_in(4)) operand = g.add(Opcode::Reciprocal, {operand});
    y = g.add(g.one_of({Opcode::Mul, Opcode::Mul, Opcode::Div, Opcode::Add, Opcode::Sub}),
              {y, operand});
  }
  return g.perhaps_discontinuous(y);
}

/// Six heads, in groups that share their keys and values.
ValueId grouped_queries(Example& g, std::int64_t queries) {
  const std::int64_t shared = g.one_of({1, 2, 3});
  const auto repeated = [&] {
    const ValueId heads = g.random_input({2, shared, 1, 4, 2});
    return reshape(g, expand(g, heads, {2, shared, 6 / shared, 4, 2}), {2, 6, 4, 2});
  };
  const ValueId q = g.random_input({2, 6, queries, 2});
  ValueId s = g.add(Opcode::Matmul, {q, transpose(g, repeated())});
  if (g.one_in(2))
    s = g.add(Opcode::Add, {s, g.mask({g.one_of({1, 2}), g.one_of({1, 6}), 1, 4}, 1, -kInf)});
  const ValueId p = softmax(g, s, 3);
  return g.add(Opcode::Matmul, {p, repeated()});
}

ValueId decomposed_attention(Example& g) {
  const auto perhaps_scaled = [&](ValueId x) {
    if (!g.one_in(3)) return x;
    const Opcode op = g.one_of({Opcode::Mul, Opcode::Div});
    const double moderate = op == Opcode::Mul ? 0.5 : 2;
    return g.with(op, x, g.one_in(8) ? g.one_of({0.F, -1.F, kInf}) : moderate);
  };
  const ValueId q = perhaps_scaled(g.random_input({2, 2, 3, 2}));
  const ValueId k = perhaps_scaled(g.random_input({2, 2, 4, 2}));
  ValueId s = g.add(Opcode::Matmul, {q, transpose(g, k)});
  for (int masks = g.one_of({0, 1, 1, 2, 3}); masks > 0; --masks) {
    s = perhaps_scaled(s);
    const Dims shape{g.one_of({1, 2}), 1, g.one_of({1, 3}), 4};
    const float low = g.one_of({-kInf, -kInf, kLowest / 8, -8192.F, 0.F});
    if (g.one_in(3)) {
      s = g.add(Opcode::Add, {s, g.mask(shape, 1, low)});
    } else if (g.one_in(2)) {
      s = g.add(Opcode::Where, {cast(g, g.mask(shape, 1, 0), DType::Bool), s, g.constant(low)});
    } else if (g.one_in(2)) {
      s = g.add(Opcode::Where, {g.mask(shape, 0, 1), g.constant(low), s});
    } else {
      s = g.add(Opcode::MaskedFill, {s, g.mask(shape, 0, 1), g.constant(low)});
    }
  }
  ValueId p = g.perhaps_rounded(softmax(g, perhaps_scaled(s), 3));
  if (g.one_in(2))
    p = g.add(Opcode::Where,
              {typed_pointwise(g, Opcode::Isnan, {p}, DType::Bool), g.constant(0), p});
  return g.add(Opcode::Matmul, {p, g.random_input({2, 2, 4, 3})});
}

/// Two images of three windows, with a mask for each head and then one for each window.
ValueId shifted_windows(Example& g) {
  const auto masked = [&](ValueId s, const Dims& shape) {
    if (!g.one_in(4)) return g.add(Opcode::Add, {s, g.mask(shape, 1, g.one_of({-kInf, -8.F}))});
    return g.add(Opcode::MaskedFill, {s, g.mask(shape, 0, 1), g.constant(-kInf)});
  };
  const ValueId q = g.random_input({6, 2, 3, 2});
  ValueId s = g.add(Opcode::Matmul, {q, transpose(g, g.random_input({6, 2, 4, 2}))});
  s = reshape(g, masked(s, {1, g.one_of({1, 2}), 3, 4}), {2, 3, 2, 3, 4});
  s = reshape(g, masked(s, {1, 3, 1, g.one_of({1, 3}), 4}), {6, 2, 3, 4});
  const ValueId p = softmax(g, s, 3);
  return g.add(Opcode::Matmul, {p, g.random_input({6, 2, 4, 3})});
}

ValueId decomposed_activation(Example& g) {
  const ValueId x = g.random_input({4, 5}, {kNan, kInf, -kInf, -0.F, -1e9F, 1e9F});
  ValueId gate = 0;
  if (g.one_in(2)) {
    gate = g.add(Opcode::Sigmoid, {x});
  } else {
    const ValueId curve = g.add(Opcode::Erf, {g.with(Opcode::Div, x, std::numbers::sqrt2)});
    gate = g.with(Opcode::Mul, g.with(Opcode::Add, curve, 1), 0.5);
  }
  if (g.one_in(3)) gate = g.with(Opcode::Add, gate, 1e-9);
  return g.add(Opcode::Mul, {x, g.perhaps_rounded(gate)});
}

ValueId decomposed_norm(Example& g) {
  const ValueId x = g.with(Opcode::Mul, g.random_input({8, g.one_of({1, 4})}), 41);
  ValueId variance = mean(g, g.with(Opcode::Pow, x, 2), {1});
  if (!g.one_in(3)) variance = g.with(Opcode::Add, variance, 1e-12);
  const ValueId root = g.perhaps_rounded(g.add(Opcode::Sqrt, {variance}));
  return g.perhaps_discontinuous(g.add(Opcode::Div, {x, expand(g, root, {8, 1})}));
}

ValueId redundant_arithmetic(Example& g) {
  ValueId y = g.add(Opcode::Neg, {g.random_input({3, 4})});
  for (int steps = 0; steps < 4; ++steps) {
    if (g.one_in(4)) y = transpose(g, y);
    if (g.one_in(2)) {
      y = g.with(g.one_of({Opcode::Add, Opcode::Sub}), y, g.one_of({0.0, -0.0}));
    } else if (g.one_in(2)) {
      y = g.with(g.one_of({Opcode::Mul, Opcode::Div}), y, g.one_of({1.0, 1.001}));
    } else {
      const Opcode op = g.one_of({Opcode::Neg, Opcode::Abs, Opcode::Relu});
      y = g.add(op, {g.perhaps_rounded(g.add(op, {y}))});
    }
  }
  return g.add(Opcode::Reciprocal, {y});
}

ValueId padded_parts(Example& g) {
  const auto padding = [&] {
    return g.add(Opcode::Copy, {g.constant(0)}, {}, {contiguous({2, 3})})[0];
  };
  const ValueId left = concat(g, {g.add(Opcode::Neg, {g.random_input({2, 3})}), padding()}, 1);
  const ValueId right = concat(g, {padding(), g.random_input({2, 3})}, 1);
  return g.perhaps_discontinuous(g.add(Opcode::Add, {left, right}));
}

bool same_but_for_rounding(float a, float b) {
  if (!std::isfinite(a) || !std::isfinite(b)) return std::isnan(a) ? std::isnan(b) : a == b;
  return std::abs(a - b) <= 1e-5 * (1 + std::abs(a));
}

std::size_t count_of(const Graph& graph, Opcode op) {
  return std::ranges::count(graph.nodes, op, &Node::op);
}

/// Returns how many of the examples had fewer nodes of `op` at level 2, outside constant folding.
int check_examples(const std::function<ValueId(Example&)>& make, int count, Opcode op) {
  int rewritten = 0;
  for (int seed = 0; seed < count; ++seed) {
    Example g(seed);
    g.finish(make(g));
    const Floats before = run_node_by_node(g, g.contents);
    for (int level = 0; level <= 3; ++level) {
      const Graph optimized = optimize(g, {.level = level, .weights = g.contents}).graph;
      const Floats after = run_node_by_node(optimized, g.contents);
      CAPTURE(seed, level, before, after);
      REQUIRE(std::ranges::equal(before, after, same_but_for_rounding));
      const auto runs = [&](const Node& node) {
        return node.op == op && optimized.values[node.outputs[0]].role != Role::Constant;
      };
      if (level == 2 &&
          std::cmp_less(std::ranges::count_if(optimized.nodes, runs), count_of(g, op)))
        ++rewritten;
    }
  }
  return rewritten;
}

TEST_CASE("folding factors and terms into a layer changes only rounding") {
  CHECK(check_examples(scaled_layer, 600, Opcode::Mul) > 40);
}

TEST_CASE("recognising attention changes only rounding") {
  CHECK(check_examples(decomposed_attention, 300, Opcode::Matmul) > 150);
}

TEST_CASE("attention is recognised if its batch is regrouped between two masks") {
  CHECK(check_examples(shifted_windows, 60, Opcode::Matmul) == 60);
}

TEST_CASE("attention with grouped queries does not repeat its keys and values") {
  const std::int64_t queries = GENERATE(1, 3);
  const auto build = [&](Example& example) { return grouped_queries(example, queries); };
  CHECK(check_examples(build, 40, Opcode::Matmul) > 30);
  Example g(1);
  g.finish(build(g));
  CHECK(optimize(g, {}).pieces.size() == 1);
}

TEST_CASE("recognising activations and norms changes only rounding") {
  CHECK(check_examples(decomposed_activation, 100, Opcode::Mul) > 40);
  CHECK(check_examples(decomposed_norm, 150, Opcode::Sqrt) > 10);
}

TEST_CASE("simplifying changes only rounding") {
  CHECK(check_examples(redundant_arithmetic, 150, Opcode::Sub) > 10);
  CHECK(check_examples(padded_parts, 50, Opcode::Add) > 10);
}

TEST_CASE("a mean divides, and has the key under which banks store it") {
  Network g;
  g.finish(mean(g, g.input(contiguous({3, 41})), {1}));
  Network stored;
  const ValueId total = sum(stored, stored.input(contiguous({3, 41})), {1});
  stored.finish(stored.add(Opcode::Mul, {total, stored.constant(1.0 / 41)}));
  CHECK(op_name(g) == "sum+div");
  CHECK(make_key(g, 2).text() == make_key(stored, 2).text());
}

/// Graphs of about `size` nodes, each of a shape on which a careless pass takes quadratic time or
/// recurses once for each node.
std::map<std::string, Network> long_graphs(int size) {
  std::map<std::string, Network> graphs;
  const auto chain = [&](const std::string& name, const auto& step, const auto& last) {
    Network& g = graphs[name];
    const ValueId x = g.input(contiguous({4, 4}));
    ValueId y = g.add(Opcode::Matmul, {x, x});
    while (std::ssize(g.nodes) < size) y = step(g, x, y);
    g.finish(last(g, y));
  };
  const auto as_is = [](Network&, ValueId y) { return y; };
  const auto add_bias = [](Network& g, ValueId, ValueId y) {
    return g.add(Opcode::Add, {y, g.weight({1, 4})});
  };
  chain("biases", add_bias, as_is);
  chain("masks", add_bias, [](Network& g, ValueId y) {
    return g.add(Opcode::Matmul, {softmax(g, y, 1), g.inputs[0]});
  });
  chain(
      "slices",
      [](Network& g, ValueId, ValueId y) {
        return g.add(Opcode::Add,
                     {y, slice(g, g.nodes[0].outputs[0], 0, std::ssize(g.nodes) % 4, 1)});
      },
      as_is);
  chain(
      "layers",
      [](Network& g, ValueId x, ValueId y) {
        y = g.add(Opcode::Mul, {g.linear(y, 4), g.weight({1, 4})});
        y = g.add(Opcode::Matmul, {softmax(g, g.add(Opcode::Matmul, {y, x}), 1), x});
        return g.add(Opcode::Mul, {y, g.add(Opcode::Sigmoid, {y})});
      },
      as_is);

  Network& g = graphs["parts"];
  const ValueId x = g.input(contiguous({1}));
  const auto padding = [&](std::int64_t n) {
    return g.add(Opcode::Copy, {g.constant(0)}, {}, {contiguous({n})})[0];
  };
  const std::int64_t parts = size / 6;
  ValueId y = concat(g, {x, padding(parts + 1)}, 0);
  for (std::int64_t i = 1; i <= parts; ++i) {
    y = g.add(Opcode::Add, {y, concat(g, {padding(i), x, padding(parts + 1 - i)}, 0)});
  }
  g.finish(y);
  return graphs;
}

// Hidden, as it only measures: test_graph "[growth]".
TEST_CASE("the time of each pass, by the size of the graph", "[.growth]") {
  struct Done {};
  using Clock = std::chrono::steady_clock;
  for (const int size : {500, 5000, 50000}) {
    for (const auto& [name, graph] : long_graphs(size)) {
      fmt::print("{:6} {:7}", size, name);
      auto start = Clock::now();
      const auto trace = [&](std::string_view pass, const Graph&) {
        const std::chrono::duration<double, std::milli> time = Clock::now() - start;
        if (pass != "input") fmt::print(" {} {:.0f} ms", pass, time.count());
        if (pass == "assign_layouts") throw Done{};
        start = Clock::now();
      };
      CHECK_THROWS_AS(optimize(graph, {.trace = trace}), Done);
      fmt::print("\n");
    }
  }
}

}  // namespace
}  // namespace aoe::graph
