// Winograd's inner product is as accurate as a direct sum, whatever its operands look like.
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::Role;

constexpr const char* kInnerProduct = "algorithm=inner_product";

/// The algorithm needs no instruction of its own, so every instruction set can test it.
Setup with_adders(int seed) {
  Setup setup = setup_for(seed);
  setup.target.chip.features.add({target::Feature::FastBFloat16Dot});
  return setup;
}

void check_inner_product(const graph::Subgraph& subgraph, int seed, Draw& draw) {
  const Setup setup = with_adders(seed);
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  const search::Tiling tiling = draw_tiling(space, draw, kInnerProduct);
  CAPTURE(graph::describe(subgraph), search::format_tiling(space, tiling));
  CHECK(check_kernel(subgraph, setup, tiling, graph::sample_inputs(subgraph, 1)) < 3e-6);
}

TEST_CASE("the inner product is right for any matmul, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t m = draw.between(33, 90);
  const std::int64_t k = draw.between(33, 400);
  const std::int64_t n = draw.between(33, 130);
  graph::TensorType a = draw.one_in(3) ? transposed(m, k) : planar({m, k});
  graph::TensorType b = draw.one_in(2) ? transposed(k, n) : planar({k, n});
  if (draw.one_in(4)) {
    a = planar({3, m, k});
    b = planar({draw.one_of({1, 3}), k, n});
  }
  const Role role = draw.one_in(2) ? Role::Constant : Role::Tensor;
  check_inner_product(matmul(a, b, draw.between(0, 3), planar, role), seed, draw);
}

TEST_CASE("the inner product is right for convolutions and their gradients") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(34, 70);
  const std::int64_t window = draw.between(1, 3);
  const std::int64_t stride = window == 3 ? 2 : draw.between(1, window);
  const Conv conv{{2, c, draw.between(11, 14), draw.between(11, 14)},
                  {draw.one_of({2, 3}) * 70, c, window, window},
                  {stride, stride},
                  {window / 2, window / 2}};
  const LayoutOf layout_of = draw.one_in(3) ? LayoutOf{planar} : LayoutOf{interleaved};
  const Opcode op = kConvOps.at(static_cast<std::size_t>(seed + seed / 3) % kConvOps.size());
  check_inner_product(conv.subgraph(op, layout_of, draw.between(0, 3)), seed, draw);
}

TEST_CASE("the inner product is right with open rows, pixels or depth") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t k = draw.between(40, 200);
  const std::int64_t n = draw.between(40, 100);
  const std::int64_t window = draw.one_of({1, 3});
  const auto make = [&](const Dims& sizes) {
    const std::int64_t open = sizes[0];
    if (seed / 3 % 3 == 0)
      return matmul(planar({open, k}), planar({k, n}), seed % 4, planar, Role::Constant);
    if (seed / 3 % 3 == 1) return matmul(transposed(k, open), planar({open, n}));
    const Conv conv{{1, k, open + 2, 7}, {4 * n, k, window, window}, {1, 2}, {1, 1}};
    return conv.subgraph(Opcode::Conv, interleaved, seed % 4, Role::Constant);
  };
  check_open(make, {64}, {{1}, {2}, {5}, {17}, {64}, {203}}, with_adders(seed), draw,
             kInnerProduct);
}

struct Product {
  static constexpr std::size_t kRows = 40;
  static constexpr std::size_t kDepth = 128;
  static constexpr std::size_t kColumns = 48;

  explicit Product(int seed) : setup(with_adders(seed)) {
    Draw draw{seed};
    const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
    tiling = draw_tiling(space, draw, kInnerProduct);
    const graph::Inputs random = graph::sample_inputs(subgraph, draw.random.bits());
    std::memcpy(a.data(), random.buffers[0].data(), a.size() * sizeof(float));
    std::memcpy(b.data(), random.buffers[1].data(), b.size() * sizeof(float));
  }

  /// Empty if this machine cannot run the kernel.
  [[nodiscard]] std::vector<float> run() const {
    graph::Inputs inputs;
    for (const std::span<const std::byte> bytes : {as_bytes(std::span{a}), as_bytes(std::span{b})})
      inputs.buffers.emplace_back(bytes.begin(), bytes.end());
    const auto buffers = run_kernel(subgraph, setup, tiling, inputs);
    std::vector<float> c(buffers.empty() ? 0 : kRows * kColumns);
    if (!c.empty()) std::memcpy(c.data(), buffers.back().data(), c.size() * sizeof(float));
    return c;
  }

  /// The results whose error is out of proportion to their own terms.
  [[nodiscard]] int count_wrong(const std::vector<float>& c, double tolerance) const {
    int wrong = 0;
    for (std::size_t at = 0; at < c.size(); ++at) {
      double sum = 0;
      double size = 0;
      for (std::size_t k = 0; k < kDepth; ++k) {
        const double term = double{a[at / kColumns * kDepth + k]} * b[k * kColumns + at % kColumns];
        sum += term;
        size += std::abs(term);
      }
      const bool same = c[at] == static_cast<float>(sum) || (std::isnan(sum) && std::isnan(c[at]));
      wrong += int{!same && !(std::isfinite(sum) && std::abs(c[at] - sum) <= tolerance * size)};
    }
    return wrong;
  }

  Setup setup;
  graph::Subgraph subgraph = matmul(planar({kRows, kDepth}), planar({kDepth, kColumns}));
  search::Tiling tiling;
  std::vector<float> a = std::vector<float>(kRows * kDepth);
  std::vector<float> b = std::vector<float>(kDepth * kColumns);
};

TEST_CASE("the inner product keeps each result's error in proportion to its own terms") {
  const int seed = GENERATE(from_range(seeds(3)));
  CAPTURE(seed);
  Product product{seed};
  const std::vector<float> clean = product.run();
  const auto a = [&](std::size_t row, std::size_t k) -> float& {
    return product.a[row * Product::kDepth + k];
  };
  const auto b = [&](std::size_t k, std::size_t column) -> float& {
    return product.b[k * Product::kColumns + column];
  };
  constexpr std::array kOutliers{
      std::numeric_limits<float>::quiet_NaN(), -HUGE_VALF, -3.4e36F, 1e12F, 1e6F, 3e3F, 300.0F};
  constexpr std::array kScales{0.0F, 1e-25F, 1e-12F, 1e-3F, 1e5F, 1e15F};
  // Term 7 has the rows' outliers, which half of the columns ignore, and term 9 the reverse.
  for (std::size_t i = 0; i < kOutliers.size(); ++i) {
    a(i, 7) = kOutliers.at(i);
    b(9, i) = kOutliers.at(i);
  }
  for (std::size_t i = 0; i < 24; i += 2) a(i, 9) = b(7, i) = 0;
  for (std::size_t k = 0; k < Product::kDepth; ++k) {
    for (std::size_t i = 0; i < kScales.size(); ++i) {
      a(8 + i, k) *= kScales.at(i);
      b(k, 8 + i) *= std::pow(kScales.at(i), 0.3F);
    }
    a(16, k) = b(k, 16) = k == 50 ? 1 : 0;
    (k % 2 == 0 ? a(17, k) : b(k, 17)) = 0;
    a(18, k) = std::max(a(18, k), 0.0F);
    a(19, k) = 100 + a(19, k);
  }
  const std::vector<float> c = product.run();
  if (c.empty()) return;
  CHECK(product.count_wrong(c, 1e-5) == 0);
  // Selecting one value is exact, and the other rows and columns have not changed by a bit.
  for (std::size_t i = 24; i < Product::kRows; ++i) {
    CHECK(c[i * Product::kColumns + 16] == a(i, 50));
    CHECK(c[16 * Product::kColumns + i] == b(50, i));
    for (std::size_t at = i * Product::kColumns + 24; at < (i + 1) * Product::kColumns; ++at)
      REQUIRE(c[at] == clean[at]);
  }
}

TEST_CASE("the inner product of small integers is exact") {
  Product product{0};
  for (std::vector<float>* operand : {&product.a, &product.b}) {
    for (float& value : *operand) value = std::round(4 * value);
  }
  CHECK(product.count_wrong(product.run(), 0) == 0);
}

TEST_CASE("the inner product is the default only where it is allowed and has adders") {
  const graph::Subgraph subgraph = matmul(planar({512, 768}), planar({768, 768}));
  compiler::Target target{target::generic_chip(target::Isa::Avx512), 2};
  const auto default_class = [&] {
    const compiler::KernelGenerator generator{subgraph, target};
    return generator.properties(generator.space().default_tiling()).accuracy;
  };
  CHECK(default_class() == compiler::AccuracyClass::Direct);
  target.chip.features.add({target::Feature::FastBFloat16Dot});
  CHECK(default_class() == compiler::AccuracyClass::InnerProduct);
  target.winograd = false;
  CHECK(default_class() == compiler::AccuracyClass::Direct);
}

}  // namespace
}  // namespace aoe::test
