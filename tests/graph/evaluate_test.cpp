#include "graph/reference/reference.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <list>
#include <set>

#include "graph/analysis/fusion.h"
#include "graph/analysis/integers.h"
#include "graph/composites.h"
#include "graph/cut.h"
#include "graph/key.h"
#include "graph/view.h"
#include "tests/catch.h"

using namespace aoe::graph;

namespace {

constexpr std::int64_t kMax = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kMin = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kLargeOdd = (std::int64_t{1} << 62) + 1;

/// A graph with the contents of its inputs.
struct GraphWithInputs : Graph {
  std::list<std::vector<char>> memory;
  std::vector<const void*> addresses;

  template <typename Element>
  ValueId given(const std::vector<Element>& elements, DType dtype, const Dims& shape = {}) {
    auto& bytes = memory.emplace_back(elements.size() * sizeof(Element));
    std::memcpy(bytes.data(), elements.data(), bytes.size());
    addresses.push_back(bytes.data());
    return input(contiguous(shape.empty() ? Dims{std::ssize(elements)} : shape, dtype));
  }
  ValueId ints(const Dims& elements, const Dims& shape = {}) {
    return given(elements, DType::Int64, shape);
  }
  ValueId reals(const std::vector<float>& elements) { return given(elements, DType::Float32); }

  template <typename Element = std::int64_t>
  std::vector<Element> result(ValueId id) {
    outputs = {id};
    const std::vector<std::byte> bytes = evaluate(*this, addresses)[0];
    std::vector<Element> elements(bytes.size() / sizeof(Element));
    std::memcpy(elements.data(), bytes.data(), bytes.size());
    return elements;
  }
  Dims result(Opcode op, std::vector<ValueId> operands) {
    return result(typed_pointwise(*this, op, std::move(operands), DType::Int64));
  }
  Dims cast_through(ValueId x, DType dtype) {
    return result(cast(*this, cast(*this, x, dtype), DType::Int64));
  }
};

}  // namespace

TEST_CASE("data movement and arithmetic are exact over all of int64") {
  GraphWithInputs g;
  const ValueId x = g.ints({kMax, kLargeOdd, kMin, -7});
  CHECK(g.result(x) == Dims{kMax, kLargeOdd, kMin, -7});
  CHECK(g.result(concat(g, {slice(g, x, 0, 1, 1), x}, 0)) ==
        Dims{kLargeOdd, kMax, kLargeOdd, kMin, -7});
  CHECK(g.result(take(g, x, g.ints({-3, 0}), 0)) == Dims{kLargeOdd, kMax});
  CHECK(g.result(Opcode::Add, {x, g.constant(1)}) == Dims{kMin, kLargeOdd + 1, kMin + 1, -6});
  CHECK(g.result(Opcode::Div, {x, g.ints({0, 1, -1, 2})}) == Dims{0, kLargeOdd, kMin, -3});
  CHECK(g.result(Opcode::Remainder, {x, g.ints({0, -2, -1, 3})}) == Dims{0, -1, 0, 2});
  CHECK(g.result(Opcode::Pow, {g.ints({3, -1, 2}), g.ints({39, -3, -1})}) ==
        Dims{4052555153018976267, -1, 0});
  CHECK(g.result(Opcode::Eq, {x, g.ints({kMax - 1, kLargeOdd, 0, -7})}) == Dims{0, 1, 0, 1});
  CHECK(g.result(Opcode::Where, {g.reals({0.5, 1, 0, 0}), x, g.constant(16777217)}) ==
        Dims{kMax, kLargeOdd, 16777217, 16777217});
  CHECK(g.result(sum(g, g.ints({kLargeOdd, 2}), {0})) == Dims{kLargeOdd + 2});
  CHECK(g.result(g.add(Opcode::Cumsum, {g.ints({kLargeOdd, 2})}, {{"axis", Dims{0}}})) ==
        Dims{kLargeOdd, kLargeOdd + 2});
  CHECK_THROWS_WITH(g.result(take(g, x, g.ints({4}), 0)), mentions("index 4 is out of range"));
}

TEST_CASE("casts truncate, wrap and round") {
  GraphWithInputs g;
  const ValueId x = g.reals({-1.75, 0.5, 0, 200.5, 257, 259});
  CHECK(g.cast_through(x, DType::Int32) == Dims{-1, 0, 0, 200, 257, 259});
  CHECK(g.cast_through(x, DType::Int8) == Dims{-1, 0, 0, -56, 1, 3});
  CHECK(g.cast_through(x, DType::Uint8) == Dims{255, 0, 0, 200, 1, 3});
  CHECK(g.cast_through(x, DType::Bool) == Dims{1, 1, 0, 1, 1, 1});
  CHECK(g.cast_through(x, DType::BFloat16) == Dims{-1, 0, 0, 200, 256, 260});
  CHECK(g.cast_through(g.ints({2049, 2051}), DType::Float16) == Dims{2048, 2052});
  CHECK(g.cast_through(g.ints({kLargeOdd, 256}), DType::Int32) == Dims{1, 256});
  CHECK(g.result<float>(g.add(Opcode::Div, {g.ints({7}), g.ints({2})})) == std::vector{3.5F});
  CHECK(g.result(Opcode::Mul, {g.ints({7}), g.constant(0.5)}) == Dims{3});
}

TEST_CASE("take broadcasts, and argmax picks the maximum that is asked for") {
  GraphWithInputs g;
  const ValueId table = g.ints({0, 1, 2, 10, 11, 12}, {2, 3});
  CHECK(g.result(take(g, table, g.ints({1, 0, -1}, {3, 1}), 0)) ==
        Dims{10, 11, 12, 0, 1, 2, 10, 11, 12});
  CHECK(g.result(take(g, table, g.ints({2, 0, 1, 1}, {2, 2}), 1)) == Dims{2, 0, 11, 11});
  const auto argmax = [&](const std::vector<float>& x, std::int64_t last) {
    return g.result(
        g.add(Opcode::Argmax, {g.reals(x)}, {{"axis", Dims{0}}, {"last", Dims{last}}}))[0];
  };
  CHECK(argmax({1, 3, 3, 2}, 0) == 1);
  CHECK(argmax({1, 3, 3, 2}, 1) == 2);
  CHECK(argmax({1, NAN, INFINITY, NAN}, 0) == 1);
}

TEST_CASE("random numbers are uniform, and independent across positions and seeds") {
  constexpr std::int64_t kCount = 1 << 16;
  const auto draw = [](std::int64_t seed) {
    GraphWithInputs g;
    return g.result<float>(uniform(g, g.ints({seed}), {kCount}));
  };
  // Pairs fall into 16 × 16 cells, so χ² has mean 255 and deviation 23.
  const auto check_pairs = [](const std::vector<float>& a, const std::vector<float>& b,
                              std::size_t lag, float zoom) {
    const auto digit = [&](float u) { return static_cast<std::size_t>(u * zoom) % 16; };
    std::vector<double> cells(256);
    for (std::size_t i = lag; i < a.size(); ++i) ++cells[16 * digit(a[i - lag]) + digit(b[i])];
    const double each = static_cast<double>(a.size() - lag) / 256;
    double chi_squared = 0;
    for (const double count : cells) chi_squared += (count - each) * (count - each) / each;
    INFO("lag " << lag << ", zoom " << zoom);
    CHECK(std::abs(chi_squared - 255) < 4.5 * 23);
  };
  for (const std::int64_t seed : {std::int64_t{0}, kLargeOdd}) {
    const std::vector<float> u = draw(seed);
    CHECK(std::ranges::min(u) >= 0);
    CHECK(std::ranges::max(u) < 1);
    for (const std::size_t lag : {1, 2, 3, 8, 128, 384, 4096, 16384}) {
      for (const float zoom : {0x1p4F, 0x1p12F}) check_pairs(u, u, lag, zoom);
    }
    for (const int bit : {0, 32, 63}) {
      check_pairs(u, draw(seed ^ std::bit_cast<std::int64_t>(std::uint64_t{1} << bit)), 0, 16);
    }
  }
}

TEST_CASE("integer arithmetic is not fused with float arithmetic, but masks are") {
  Graph g;
  const ValueId x = g.input(contiguous({4, 64}));
  const ValueId ids = g.input(contiguous({4, 64}, DType::Int64));
  const ValueId seed = g.input(contiguous({}, DType::Int64));
  const ValueId shifted = typed_pointwise(g, Opcode::Add, {ids, g.constant(1)}, DType::Int64);
  const ValueId real = typed_pointwise(g, Opcode::Ne, {shifted, g.constant(0)}, DType::Bool);
  const ValueId kept =
      typed_pointwise(g, Opcode::Lt, {uniform(g, seed, {4, 64}), g.constant(0.9)}, DType::Bool);
  g.output(kept, {64, 1});
  g.output(g.add(Opcode::Mul, {g.add(Opcode::Mul, {x, kept}), real}), {64, 1});
  const std::vector<Piece> pieces = cut(g);
  REQUIRE(pieces.size() == 2);
  CHECK(op_name(pieces[0].subgraph) == "add+ne");
  CHECK(is_integer_chain(pieces[0].subgraph));
  CHECK(op_name(pieces[1].subgraph) == "uniform+lt+mul+mul");
  CHECK(!is_integer_chain(pieces[1].subgraph));
  CHECK(why_not_subgraph(g));
}

TEST_CASE("every dtype has a key of its own") {
  std::set<std::string> keys;
  for (int i = 0; i < 64; ++i) {
    Graph g;
    const ValueId x = g.input(contiguous({8}, static_cast<DType>(i / 8)));
    g.output(typed_pointwise(g, Opcode::Copy, {x}, static_cast<DType>(i % 8)), {1});
    keys.insert(make_key(g, 1).text());
  }
  CHECK(keys.size() == 64);
}
