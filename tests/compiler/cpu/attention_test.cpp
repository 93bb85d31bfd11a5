#include <cmath>
#include <cstring>
#include <limits>

#include "graph/analysis/attention.h"
#include "graph/analysis/bucket.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::Graph;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Attention {
  Dims q;
  Dims v;
  std::int64_t causal = 0;
  Dims mask;
  Dims fill;
  graph::SoftmaxKind softmax = graph::SoftmaxKind::ZeroIfMasked;
  bool dropout = false;

  /// The mask, the fill and the seed, if there are any, are the last buffers among the inputs.
  [[nodiscard]] Graph subgraph(bool gradient, const LayoutOf& layout_of = planar) const {
    const Dims k{q[0], v[1], v[2], q[3]};
    const Dims out{q[0], q[1], q[2], v[3]};
    const Dims norm = dropout ? Dims{q[0], q[1], q[2], 2} : Dims{q[0], q[1], q[2]};
    Graph g;
    std::vector<graph::ValueId> operands;
    for (const Dims& shape : gradient ? std::vector{out, q, k, v, out, norm} : std::vector{q, k, v})
      operands.push_back(g.input(layout_of(shape)));
    operands.push_back(g.scalar());
    if (!mask.empty()) operands.push_back(g.input(layout_of(mask)));
    graph::Attributes attributes{{"causal", Dims{causal}}};
    if (!gradient) attributes["softmax"] = Dims{static_cast<std::int64_t>(softmax)};
    if (!fill.empty()) {
      operands.push_back(g.input(layout_of(fill)));
      attributes["fill"] = Dims{1};
    }
    if (dropout) {
      operands.push_back(g.input(graph::contiguous({}, graph::DType::Int64)));
      operands.push_back(g.scalar());
      attributes["dropout"] = Dims{1};
    }
    std::vector<graph::TensorType> results;
    for (const Dims& shape : gradient ? std::vector{q, k, v} : std::vector{out, norm})
      results.push_back(planar(shape));
    for (const graph::ValueId id : g.add(gradient ? Opcode::AttentionGrad : Opcode::Attention,
                                         operands, attributes, results)) {
      g.output(id, layout_of(g.type(id).shape).strides);
    }
    return g;
  }
};

void set_float(std::vector<std::byte>& buffer, std::int64_t index, float value) {
  std::memcpy(buffer.data() + index * std::int64_t{sizeof value}, &value, sizeof value);
}

/// The inputs of the gradient, from those of the contiguous forward operator.
graph::Inputs gradient_inputs(const Attention& attention, const graph::Inputs& forward) {
  graph::Inputs inputs = graph::sample_inputs(attention.subgraph(true), 2);
  inputs.scalars = forward.scalars;
  std::copy_n(forward.buffers.begin(), 3, inputs.buffers.begin() + 1);
  if (!attention.mask.empty()) inputs.buffers.back() = forward.buffers.back();
  const std::vector<graph::Expected> results = graph::reference(attention.subgraph(false), forward);
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (std::int64_t at = 0; const double value : results[i].values)
      set_float(inputs.buffers[4 + i], at++, static_cast<float>(value));
  }
  return inputs;
}

void check_in_small_blocks(const Graph& g, const Setup& setup, const graph::Inputs& inputs) {
  const search::Space space = compiler::KernelGenerator(g, setup.target).space();
  check_kernel(g, setup, search::refit_tiling(space, "rows=3 key_tiles=2 unroll=1"), inputs);
}

TEST_CASE("attention and its gradient are right for any shape, layout, mask and tiling") {
  const int seed = GENERATE(from_range(seeds(18)));
  CAPTURE(seed);
  Draw draw{seed};
  const auto tokens = [&] {
    return draw.one_in(4) ? draw.one_of({1, 32, 131}) : draw.between(2, 80);
  };
  const auto width = [&] { return draw.one_in(2) ? draw.one_of({16, 32}) : draw.between(1, 40); };
  Attention attention{.q = {draw.between(1, 2), draw.between(1, 3), tokens(), width()}};
  attention.v = {attention.q[0], attention.q[1], tokens(), width()};
  attention.causal = draw.one_in(2) ? 1 : 0;
  if (draw.one_in(2)) {
    attention.mask = {attention.q[0], attention.q[1], attention.q[2], attention.v[2]};
    for (std::int64_t& extent : attention.mask) extent = draw.one_in(3) ? 1 : extent;
  }
  const LayoutOf layout_of = [&](Dims shape) {
    return draw.one_in(2) ? planar(std::move(shape)) : draw.strided(std::move(shape));
  };
  check_drawn(attention.subgraph(draw.one_in(2), layout_of), setup_for(seed), draw);
}

TEST_CASE("attention is right with groups of heads, a past, and few queries") {
  const int seed = GENERATE(from_range(seeds(8)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t heads = draw.between(1, 2);
  const std::int64_t queries = draw.one_of({1, 2, 3, 21});
  Attention attention{
      .q = {draw.between(1, 2), heads * draw.between(2, 3), queries, draw.between(2, 40)},
      .causal = seed % 3};
  attention.v = {attention.q[0], heads, queries + draw.one_of({0, 9, 140}),
                 draw.one_of({5, 16, 70})};
  if (draw.one_in(2)) attention.mask = {1, attention.q[1], queries, attention.v[2]};
  check_drawn(attention.subgraph(false), setup_for(seed), draw);
}

TEST_CASE("attention and its gradient are right with groups and dropout, also in a bucket") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t heads = draw.between(1, 2);
  Attention attention{.q = {draw.between(1, 3), heads * draw.between(1, 3), draw.between(2, 100),
                            draw.one_of({8, 13, 32})},
                      .causal = draw.one_in(2) ? 1 : 0,
                      .dropout = draw.one_in(2)};
  attention.v = {attention.q[0], heads, draw.between(2, 100), draw.one_of({5, 16, 70})};
  if (draw.one_in(2))
    attention.mask = {attention.q[0], 1, draw.one_in(2) ? 1 : attention.q[2], attention.v[2]};
  const LayoutOf layout_of = [&](Dims shape) {
    return draw.one_in(3) ? draw.strided(std::move(shape)) : planar(std::move(shape));
  };
  const Graph g = attention.subgraph(seed % 4 != 3, layout_of);
  if (draw.one_in(3)) {
    check_drawn(g, setup_for(seed), draw);
  } else {
    check_bucket(g, setup_for(seed), draw);
  }
}

TEST_CASE("the gradient leaves out masked keys only where that changes nothing") {
  constexpr std::int64_t kTokens = 50;
  const Attention attention{
      .q = {1, 4, kTokens, 8}, .v = {1, 4, kTokens, 8}, .mask = {1, 4, kTokens, kTokens}};
  graph::Inputs forward = graph::sample_inputs(attention.subgraph(false), 1);
  // The mask is causal, and in head 1 it hides all keys from the first query.
  for (std::int64_t at = 0; at < 4 * kTokens * kTokens; ++at) {
    if (at % kTokens > at / kTokens % kTokens || at == kTokens * kTokens)
      set_float(forward.buffers.back(), at, std::numeric_limits<float>::lowest());
  }
  graph::Inputs inputs = gradient_inputs(attention, forward);
  // Head 2 has a NaN in dout, and head 3 in its last value.
  set_float(inputs.buffers[0], 2 * kTokens * 8, std::numeric_limits<float>::quiet_NaN());
  set_float(inputs.buffers[3], 4 * kTokens * 8 - 1, std::numeric_limits<float>::quiet_NaN());
  const Graph g = attention.subgraph(true);
  const Setup setup = host_setup();
  const search::Space space =
      compiler::KernelGenerator(graph::bucket_of(g).value().subgraph, setup.target).space();
  check_kernel(g, setup, search::refit_tiling(space, "vectors=1 rows=3 key_tiles=2"), inputs, true);
}

TEST_CASE("one attention kernel serves every batch, and every number of queries and keys") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t heads = draw.between(1, 3);
  const std::int64_t group = draw.one_of({1, 3});
  const Dims widths{draw.one_of({8, 13, 32}), draw.one_of({5, 16})};
  const int masks = static_cast<int>(draw.between(0, 3));
  // A cache with spare capacity; tokens outside the heads; each head transposed.
  const Dims order =
      std::vector<Dims>{{3, 2, 1, 0}, {3, 1, 2, 0}, {2, 3, 1, 0}}[seed < 8 ? seed % 2 : 2];
  const auto layout_of = [&](Dims shape) {
    graph::TensorType type = planar(shape);
    std::int64_t stride = 1;
    for (const std::int64_t axis : shape.size() == 4 ? order : Dims{}) {
      type.strides[axis] = shape[axis] == 1 ? 0 : stride;
      stride *= shape[axis] + (axis == 2 ? 3 : 0);
    }
    return type;
  };
  const std::int64_t causal = seed % 3;
  const auto make = [&](const Dims& sizes) {
    const std::int64_t keys = sizes[2] + (causal == 2 ? sizes[1] : 0);
    Attention attention{.q = {sizes[0], heads * group, sizes[1], widths[0]},
                        .v = {sizes[0], heads, keys, widths[1]},
                        .causal = causal,
                        .softmax = static_cast<graph::SoftmaxKind>(seed / 3 % 3)};
    if (masks > 0) attention.mask = {sizes[0], 1, masks == 1 ? 1 : sizes[1], keys};
    if (masks == 3) attention.fill = {1, 1, 1, keys};
    return attention.subgraph(false, layout_of);
  };
  check_open(make, {1, draw.one_of({1, 12, 70}), 40},
             {{1, 1, 0},
              {2, 9, 0},
              {1, 1, 1},
              {2, 1, 200},
              {1, 2, 63},
              {1, 4, 62},
              {3, 5, 5},
              {1, 16, 48},
              {2, 37, 11},
              {1, 90, 301}},
             setup_for(seed), draw);
}

TEST_CASE("attention's defaults are right, also where threads share a head") {
  const bool gradient = GENERATE(false, true);
  const Attention attention{.q = {1, 1, 197, 24}, .v = {1, 1, 197, 24}, .causal = gradient ? 1 : 0};
  check_default(attention.subgraph(gradient), host_setup(4));
}

TEST_CASE("attention takes masks that hide whole blocks and whole rows") {
  const int seed = GENERATE(0, 1, 2);
  constexpr std::int64_t kQueries = 19;
  constexpr std::int64_t kKeys = 20;
  const Attention attention{
      .q = {1, 2, kQueries, 8}, .v = {1, 2, kKeys, 8}, .mask = {1, 1, kQueries, kKeys}};
  graph::Inputs inputs = graph::sample_inputs(attention.subgraph(false), 1);
  // The first query sees nothing, and each later one sees one more of the last keys.
  for (std::int64_t query = 0; query < kQueries; ++query) {
    for (std::int64_t key = 0; key < kKeys - query; ++key) {
      const bool finite = query % 2 == 1;
      set_float(inputs.buffers.back(), query * kKeys + key,
                finite ? std::numeric_limits<float>::lowest() : -kInfinity);
    }
  }
  check_in_small_blocks(attention.subgraph(false), setup_for(seed), inputs);
  if (seed == 0) {
    check_in_small_blocks(attention.subgraph(true), host_setup(),
                          gradient_inputs(attention, inputs));
  }
}

TEST_CASE("attention survives scores that would overflow, and keeps a NaN to its own query") {
  const Attention attention{.q = {1, 1, 9, 4}, .v = {1, 1, 20, 4}};
  const Graph g = attention.subgraph(false);
  graph::Inputs inputs = graph::sample_inputs(g, 1);
  inputs.scalars = {200};
  set_float(inputs.buffers[0], 5, std::numeric_limits<float>::quiet_NaN());
  check_in_small_blocks(g, host_setup(), inputs);
}

TEST_CASE("a fill hides NaN scores, and each kind of softmax treats undefined rows in its way") {
  const int seed = GENERATE(range(0, 6));
  constexpr std::int64_t kQueries = 19;
  constexpr std::int64_t kKeys = 20;
  const Attention attention{.q = {1, 4, kQueries, 8},
                            .v = {1, 4, kKeys, 8},
                            .mask = {1, 1, seed % 2 == 0 ? 1 : kQueries, kKeys},
                            .fill = {1, 1, seed == 3 ? 1 : kQueries, kKeys},
                            .softmax = static_cast<graph::SoftmaxKind>(seed % 3)};
  const Graph g = attention.subgraph(false);
  graph::Inputs inputs = graph::sample_inputs(g, 1);
  // The last query sees nothing, and each earlier one sees one more of the first keys.
  for (std::int64_t row = 0; row < attention.fill[2]; ++row) {
    for (std::int64_t key = 0; key < kKeys; ++key) {
      set_float(inputs.buffers.back(), row * kKeys + key, key < 18 - row ? 0 : -kInfinity);
    }
  }
  // Head 0 is ordinary. The others have a NaN key; an infinite query; a NaN key and a bad value.
  set_float(inputs.buffers[1], (kKeys + 9) * 8, std::numeric_limits<float>::quiet_NaN());
  set_float(inputs.buffers[0], (2 * kQueries + 3) * 8, kInfinity);
  set_float(inputs.buffers[1], (3 * kKeys + 9) * 8, std::numeric_limits<float>::quiet_NaN());
  set_float(inputs.buffers[2], (3 * kKeys + 19) * 8 + 1, kInfinity);
  check_in_small_blocks(g, setup_for(seed), inputs);
}

TEST_CASE("few queries treat masked rows, NaNs and later keys as many queries do") {
  const int seed = GENERATE(range(0, 4));
  constexpr std::int64_t kKeys = 70;
  const Attention attention{.q = {1, 8, 2, 8},
                            .v = {1, 4, kKeys, 8},
                            .causal = seed == 3 ? 2 : 0,
                            .fill = {1, 1, 2, kKeys},
                            .softmax = static_cast<graph::SoftmaxKind>(seed % 3)};
  const Graph g = attention.subgraph(false);
  graph::Inputs inputs = graph::sample_inputs(g, 1);
  // The second query sees only keys of the second chunk. The first sees none, unless it is causal.
  for (std::int64_t at = 0; at < 2 * kKeys; ++at) {
    const bool seen = at >= kKeys + 66 || (seed == 3 && at < kKeys);
    set_float(inputs.buffers.back(), at, seen ? 0 : -kInfinity);
  }
  // The heads have: nothing odd; a NaN key that is masked; one that is seen; a bad last value too.
  for (const std::int64_t key : {kKeys + 9, 2 * kKeys + 69, 3 * kKeys + 69})
    set_float(inputs.buffers[1], key * 8, std::numeric_limits<float>::quiet_NaN());
  set_float(inputs.buffers[2], (3 * kKeys + 69) * 8 + 1, kInfinity);
  check_default(g, setup_for(seed), inputs);
}

TEST_CASE("in causal attention, a query and a later key do not affect each other") {
  const int seed = GENERATE(0, 1);
  constexpr std::int64_t kTokens = 37;
  const Attention attention{.q = {1, 5, kTokens, 9}, .v = {1, 5, kTokens, 9}, .causal = 1};
  const auto spoil = [&](std::vector<std::byte>& buffer, std::int64_t head) {
    set_float(buffer, (head * kTokens + 21) * 9 + 8, std::numeric_limits<float>::quiet_NaN());
  };
  graph::Inputs forward = graph::sample_inputs(attention.subgraph(false), 1);
  for (const std::int64_t i : {0, 1, 2}) spoil(forward.buffers[i], i);
  const std::vector<double> out = graph::reference(attention.subgraph(false), forward)[0].values;
  // One query; all later queries; one column of all later queries.
  CHECK(std::ranges::count_if(out, [](double x) { return std::isnan(x); }) == 9 + 16 * 9 + 16);
  check_in_small_blocks(attention.subgraph(false), setup_for(seed), forward);
  graph::Inputs backward = gradient_inputs(attention, forward);
  spoil(backward.buffers[0], 3);
  check_in_small_blocks(attention.subgraph(true), setup_for(seed), backward);
}

}  // namespace
}  // namespace aoe::test
