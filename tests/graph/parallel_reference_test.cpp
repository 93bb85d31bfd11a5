// The reference at sizes that it splits into parts.
#include <numeric>
#include <stdexcept>

#include "graph/reference/array.h"
#include "graph/reference/parallel.h"
#include "tests/catch.h"

namespace aoe::graph::exact {
namespace {

/// Small integers, so that sums are exact in any order.
Array small_integers(const Dims& shape, int seed) {
  Array array = zeros(shape);
  for (std::int64_t i = 0; i < std::ssize(array.values); ++i) {
    array.values[i] = static_cast<double>((i * i + seed * i) % 11 - 5);
  }
  return array;
}

TEST_CASE("a product of several tiles and batches equals the plain sums") {
  constexpr std::int64_t kM = 300;
  constexpr std::int64_t kK = 70;
  constexpr std::int64_t kN = 515;
  const Array a = small_integers({2, kM, kK}, 1);
  const Array b = small_integers({1, kK, kN}, 2);
  const Array product = matmul(a, b, {2, kM, kN});
  int wrong = 0;
  for (std::int64_t at = 0; at < 2 * kM * kN; at += 7) {
    double sum = 0;
    for (std::int64_t k = 0; k < kK; ++k) {
      sum += a.values[at / kN * kK + k] * b.values[k * kN + at % kN];
    }
    wrong += int{sum != product.values[at]};
  }
  CHECK(wrong == 0);
}

TEST_CASE("a convolution in parts equals the plain sums, and its gradients are its adjoints") {
  const Array x = small_integers({5, 24, 23, 23}, 1);
  const Array w = small_integers({48, 24, 3, 3}, 2);
  const Array dy = small_integers({5, 48, 21, 21}, 3);
  const auto run = [](Opcode op, const Array& a, const Array& b, const Array& like) {
    Graph g;
    const Attributes window{
        {"stride", Dims{1, 1}}, {"dilation", Dims{1, 1}}, {"pad", Dims{0, 0}}, {"groups", Dims{1}}};
    g.add(op, {g.input(contiguous(a.shape)), g.input(contiguous(b.shape))}, window,
          {contiguous(like.shape)});
    return convolve(g, g.nodes.back(), {&a, &b});
  };
  const Array y = run(Opcode::Conv, x, w, dy);
  int wrong = 0;
  for (int at = 0; at < std::ssize(y.values); at += 53) {
    const int corner = at / (48 * 441) * 24 * 529 + at % 441 / 21 * 23 + at % 21;
    double sum = 0;
    for (int tap = 0; tap < 216; ++tap) {
      sum += x.values[corner + tap / 9 * 529 + tap % 9 / 3 * 23 + tap % 3] *
             w.values[at / 441 % 48 * 216 + tap];
    }
    wrong += int{sum != y.values[at]};
  }
  CHECK(wrong == 0);
  const auto dot = [](const Array& a, const Array& b) {
    return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
  };
  CHECK(dot(run(Opcode::ConvInputGrad, dy, w, x), x) == dot(y, dy));
  CHECK(dot(run(Opcode::ConvWeightGrad, dy, x, w), w) == dot(y, dy));
}

TEST_CASE("skipping elements ends where walking over them does") {
  const Walker start = Walker::broadcasting({3, 1, 5}, {3, 4, 5});
  Dims offsets;
  Walker(start).walk(60, [&](std::int64_t, std::int64_t at) { offsets.push_back(at); });
  for (std::int64_t first = 0; first < 60; ++first) {
    Walker walker = start;
    walker.skip(first / 2);
    walker.skip(first - first / 2);
    Dims rest;
    walker.walk(60 - first, [&](std::int64_t, std::int64_t at) { rest.push_back(at); });
    CHECK(rest == Dims(offsets.begin() + first, offsets.end()));
  }
}

TEST_CASE("an error in any part reaches the caller") {
  const auto body = [](std::int64_t part) {
    if (part == 40) throw std::length_error("part 40");
  };
  CHECK_THROWS_AS(for_each_part(64, {1e9}, body), std::length_error);
}

}  // namespace
}  // namespace aoe::graph::exact
