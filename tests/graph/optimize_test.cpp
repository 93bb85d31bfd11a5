#include "graph/optimize.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/analysis/bucket.h"
#include "graph/analysis/fusion.h"
#include "graph/key.h"
#include "graph/reference/reference.h"
#include "tests/catch.h"
#include "tests/graph/networks.h"

namespace aoe::graph {
namespace {

using Names = std::vector<std::string>;

/// Checks that optimising keeps the graph's results, and returns the kernels that each run calls.
Names kernels_of(const Graph& graph, const OptimizeOptions& options = {}) {
  const Optimized optimized = optimize(graph, options);
  const Inputs inputs = sample_inputs(graph, 1);
  const std::vector<Expected> before = reference(graph, inputs);
  const std::vector<Expected> after = reference(optimized.graph, inputs);
  REQUIRE(before.size() == after.size());
  for (std::size_t i = 0; i < before.size(); ++i) {
    const auto close = [](double a, double b) {
      return std::abs(a - b) <= 1e-6 * (1 + std::abs(a));
    };
    CHECK(std::ranges::equal(before[i].values, after[i].values, close));
    CHECK(optimized.graph.type(optimized.graph.outputs[i]) == graph.type(graph.outputs[i]));
  }
  Names names;
  for (const Piece& piece : optimized.pieces) {
    CHECK(why_not_subgraph(piece.subgraph).value_or("") == "");
    if (!piece.runs_once) names.push_back(op_name(piece.subgraph));
  }
  return names;
}

Dims flat_positions(const View& view) {
  Dims positions{view.offset};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    Dims longer;
    for (const std::int64_t at : positions) {
      for (std::int64_t i = 0; i < view.shape[axis]; ++i)
        longer.push_back(at + i * view.strides[axis]);
    }
    positions = std::move(longer);
  }
  return positions;
}

TEST_CASE("a composed view equals the two views applied in turn") {
  std::mt19937_64 random(3);
  const auto draw = [&](std::uint64_t most_stride) {
    View view{.offset = static_cast<std::int64_t>(random() % 3)};
    for (std::uint64_t axis = 1 + random() % 3; axis-- > 0;) {
      view.shape.push_back(static_cast<std::int64_t>(1 + random() % 4));
      view.strides.push_back(static_cast<std::int64_t>(random() % most_stride));
    }
    return view;
  };
  int composed = 0;
  for (int round = 0; round < 3000; ++round) {
    const View inner = draw(20);
    const View outer = draw(7);
    const Dims table = flat_positions(inner);
    Dims wanted = flat_positions(outer);
    if (std::ranges::max(wanted) >= std::ssize(table)) continue;
    for (std::int64_t& at : wanted) at = table[at];
    if (const auto both = compose(inner, outer)) {
      REQUIRE(flat_positions(*both) == wanted);
      ++composed;
    }
  }
  CHECK(composed > 200);
}

TEST_CASE("every level keeps the meaning of random networks") {
  int checked = 0;
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    const Network g = random_network(seed, 9);
    if (g.outputs.empty()) continue;
    CHECK_FALSE(kernels_of(g, {.level = static_cast<int>(seed % 4)}).empty());
    ++checked;
  }
  CHECK(checked > 100);
}

TEST_CASE("with buckets, windows on volumes and their gradients become windows on images") {
  const int seed = GENERATE(range(0, 60));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const auto between = [&](std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution{least, most}(random);
  };
  const bool pools = seed % 5 >= 3;
  const std::int64_t groups = between(1, 2);
  Dims image{between(1, 2), 2 * groups};
  Dims result{image[0], pools ? image[1] : 3 * groups};
  Dims filter{result[1], 2};
  Attributes window;
  const auto draw = [&](const char* name, std::int64_t least, std::int64_t most) {
    return std::get<Dims>(window.try_emplace(name, Dims{}).first->second)
        .emplace_back(between(least, most));
  };
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t taps = filter.emplace_back(between(1, 3));
    const std::int64_t reach = (taps - 1) * draw("dilation", 1, pools ? 1 : 2);
    const std::int64_t pad = draw("pad", 0, pools ? taps / 2 : 2);
    const std::int64_t pixels = image.emplace_back(reach + between(1, 5));
    result.push_back((pixels + 2 * pad - reach - 1) / draw("stride", 1, 3) + 1);
  }
  if (pools) {
    window["size"] = Dims(filter.begin() + 2, filter.end());
    window["counted"] = Dims(6, between(0, 1));
  } else {
    window["groups"] = Dims{groups};
  }
  const std::array<std::pair<Opcode, std::vector<Dims>>, 5> calls{
      {{Opcode::Conv, {result, image, filter}},
       {Opcode::ConvInputGrad, {image, result, filter}},
       {Opcode::ConvWeightGrad, {filter, result, image}},
       {Opcode::AvgPool, {result, image}},
       {Opcode::AvgPoolGrad, {image, result}}}};
  const auto& [op, shapes] = calls.at(seed % 5);
  Network g;
  for (std::size_t i = 1; i < shapes.size(); ++i) g.input(contiguous(shapes[i]));
  g.finish(g.add(op, g.inputs, window, {contiguous(shapes[0])})[0]);
  CHECK(runs_on_buckets(g, g.nodes[0]));
  kernels_of(g, {.buckets = true});
  CHECK(std::ranges::all_of(rewrite_operators(g, {.buckets = true}).nodes, has_buckets));
}

TEST_CASE("a residual block is two kernels, with channels last between them") {
  Network g;
  const ValueId x = g.input(contiguous({1, 4, 5, 5}));
  const ValueId inner = g.add(Opcode::Relu, {g.norm(g.conv(x, 6, 3))});
  g.finish(g.add(Opcode::Relu, {g.add(Opcode::Add, {g.norm(g.conv(inner, 4, 3)), x})}));
  CHECK(kernels_of(g) == Names{"conv+add+relu", "conv+add+add+relu"});
  CHECK(kernels_of(g, {.level = 0}).size() == 11);

  const auto between = [&](const OptimizeOptions& options) {
    const Optimized optimized = optimize(g, options);
    return optimized.graph.type(optimized.pieces.back().inputs.front()).strides;
  };
  CHECK(between({}) == Dims{0, 1, 30, 6});
  CHECK(between({.choices = {{"planar:conv:1x6x5x5", true}}}) == Dims{0, 25, 5, 1});
}

TEST_CASE("an inverted residual block is one kernel at level 3, or where a choice says so") {
  Network g;
  const ValueId x = g.input(channels_last({1, 4, 16, 5}));
  const ValueId wide = g.add(Opcode::Relu, {g.norm(g.conv(x, 12, 1))});
  const ValueId y =
      g.add(Opcode::Add, {g.conv(g.add(Opcode::Relu, {g.conv(wide, 12, 3, 12)}), 4, 1), x});
  g.output(y, g.type(x).strides);
  CHECK(kernels_of(g).size() == 3);
  CHECK(kernels_of(g, {.level = 3}).size() == 1);
  CHECK(kernels_of(g, {.choices = {{"fuse_after:1x12x16x5:4x12x1x1", true}}}).size() == 2);
  g.output(wide, channels_last(g.type(wide).shape).strides);
  CHECK(kernels_of(g, {.level = 3}).size() == 2);
}

TEST_CASE("layers with large activations run band by band where a choice says so") {
  for (const std::int64_t batch : {1, 3}) {
    CAPTURE(batch);
    Network g;
    const ValueId x = g.input(channels_last({batch, 2, 48, 256}));
    const ValueId first = g.add(Opcode::Relu, {g.conv(x, 16, 3)});
    const ValueId second = g.conv(first, 2, 1);
    // The last window spans the rows of several bands, and `first` is needed whole too.
    const ValueId y = g.add(Opcode::Add, {g.conv(second, 16, 3), first});
    g.output(g.conv(y, 2, 1), g.type(x).strides);
    Choices choices = optimize(g).choices;
    CHECK(kernels_of(g).size() == 4);
    for (auto& [site, taken] : choices) taken = site.starts_with("bands:");
    const Names names = kernels_of(g, {.choices = choices});
    CHECK(names.size() == (batch == 1 ? 8 : 12));
    CHECK(Names(names.begin(), names.begin() + 2) == Names{"conv+relu", "conv"});
  }
}

TEST_CASE("a value that something else reads is not folded away") {
  Network g;
  const ValueId y = g.conv(g.input(contiguous({1, 4, 5, 5})), 4, 1);
  g.finish(g.norm(y));
  g.finish(y);
  CHECK(kernels_of(g) == Names{"conv", "sub+mul+add"});
}

TEST_CASE("GELU is recognised by its values, across a reshape") {
  const auto kernels_with_factor = [](double half) {
    Network g;
    const ValueId x = g.linear(g.input(contiguous({2, 3, 4})), 5);
    const ValueId curve =
        g.add(Opcode::Erf, {g.add(Opcode::Div, {x, g.constant(std::numbers::sqrt2_v<float>)})});
    g.finish(g.add(
        Opcode::Mul,
        {g.add(Opcode::Mul, {x, g.add(Opcode::Add, {curve, g.constant(1)})}), g.constant(half)}));
    return kernels_of(g);
  };
  CHECK(kernels_with_factor(0.5) == Names{"matmul+add+gelu"});
  CHECK(kernels_with_factor(0.5001) != Names{"matmul+add+gelu"});
}

TEST_CASE("attention is one kernel with no copies, unless its weights are read") {
  const bool weights_are_output = GENERATE(false, true);
  const bool grouped = GENERATE(false, true);
  Network g;
  const ValueId x = g.input(contiguous({2, 5, 12}));
  const auto group = [&](ValueId id) {
    const Dims shape = g.type(id).shape;
    return grouped ? reshape(g, id, {6, shape[2], shape[3]}) : id;
  };
  const auto heads = [&] {
    return permute(g, reshape(g, g.linear(x, 12), {2, 5, 3, 4}), {0, 2, 1, 3});
  };
  const ValueId q = group(g.add(Opcode::Mul, {heads(), g.constant(0.25)}));
  const ValueId scores =
      reshape(g, g.add(Opcode::Matmul, {q, group(transpose(g, heads()))}), {2, 3, 5, 5});
  const ValueId masked = g.add(Opcode::Add, {g.add(Opcode::Div, {scores, g.constant(2)}),
                                             g.input(contiguous({2, 1, 1, 5}))});
  const ValueId weights = softmax(g, masked, 3);
  const ValueId mixed =
      reshape(g, g.add(Opcode::Matmul, {group(weights), group(heads())}), {2, 3, 5, 4});
  g.finish(g.linear(reshape(g, permute(g, mixed, {0, 2, 1, 3}), {2, 5, 12}), 7));
  if (weights_are_output) g.finish(weights);
  const Names kernels = kernels_of(g);
  if (weights_are_output) {
    CHECK(std::ranges::count(kernels, "attention") == 0);
  } else {
    CHECK(kernels == Names{"matmul+add", "matmul+add", "matmul+add", "attention", "matmul+add"});
  }
}

TEST_CASE("level 2 computes a repeated value once, and drops arithmetic that does nothing") {
  Network g;
  const ValueId x = g.input(contiguous({3, 4}));
  g.finish(g.add(Opcode::Add, {g.add(Opcode::Exp, {g.add(Opcode::Mul, {x, g.constant(1)})}),
                               g.add(Opcode::Exp, {x})}));
  CHECK(kernels_of(g, {.level = 1}) == Names{"mul+exp+exp+add"});
  CHECK(kernels_of(g) == Names{"exp+add"});
}

TEST_CASE("a matmul of depth 0 gives zeros, and an empty result needs no kernel") {
  Network g;
  g.finish(g.add(Opcode::Matmul, {g.input(contiguous({3, 0})), g.input(contiguous({0, 4}))}));
  g.finish(g.add(Opcode::Relu, {g.input(contiguous({0, 4}))}));
  CHECK(kernels_of(g) == Names{"copy"});
}

}  // namespace
}  // namespace aoe::graph
