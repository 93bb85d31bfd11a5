// Where the chip lacks the instruction, these kernels are only compiled.
#include "graph/analysis/bucket.h"
#include "tests/catch.h"
#include "tests/compiler/cpu/harness.h"
#include "tests/compiler/subgraphs.h"

#if defined(__x86_64__)

namespace aoe::test {
namespace {

Setup setup_with_pairs(int seed) {
  Setup setup{{target::generic_chip(target::Isa::Avx512), 1 + seed % 3},
              seed % 4 == 3 ? "clang" : "gcc"};
  setup.target.chip.bfloat16_pairs = true;
  return setup;
}

graph::Subgraph with_bfloat16_operands(graph::Subgraph subgraph) {
  for (const graph::ValueId id : graph::heavy_node(subgraph)->inputs) {
    subgraph.values[id].type.dtype = graph::DType::BFloat16;
  }
  return subgraph;
}

graph::Subgraph paired_product(const graph::TensorType& a, const graph::TensorType& b,
                               std::int64_t epilogue = 0, graph::Role role = graph::Role::Tensor) {
  return with_bfloat16_operands(matmul(a, b, epilogue, planar, role));
}

TEST_CASE("pairs of bfloat16 give a matmul and a convolution to float32's accuracy") {
  const int seed = GENERATE(from_range(seeds(30)));
  CAPTURE(seed);
  Draw draw{seed};
  const auto even = [&](std::int64_t most) { return 2 * draw.between(1, most); };
  graph::Subgraph subgraph;
  if (seed % 3 == 0) {
    const std::int64_t batch = draw.one_of({1, 1, 3});
    const std::int64_t depth = even(50);
    const graph::TensorType a = draw.strided({batch, draw.between(1, 70), depth});
    const graph::TensorType b = draw.strided({batch, depth, draw.between(1, 70)});
    const std::int64_t epilogue = draw.between(0, 3);
    subgraph = paired_product(a, b, epilogue,
                              draw.one_in(3) ? graph::Role::Constant : graph::Role::Tensor);
  } else {
    const std::int64_t groups = draw.one_of({1, 1, 2});
    const std::int64_t channels = even(10);
    Conv conv{{even(2), groups * channels, draw.between(1, 9), draw.between(1, 20)},
              {groups * even(10), channels, draw.between(1, 3), draw.between(1, 3)},
              {draw.between(1, 2), draw.between(1, 2)},
              {draw.between(0, 1), draw.between(0, 1)}};
    conv.fit();
    subgraph = with_bfloat16_operands(draw_conv(conv, draw));
  }
  const Setup setup = setup_with_pairs(seed);
  const search::Tiling tiling =
      draw_tiling(kernels::make_space(subgraph, setup.target), draw, "pairs=yes");
  REQUIRE(kernels::generate(subgraph, setup.target, tiling).bfloat16_pairs);
  check_kernel(subgraph, setup, tiling, graph::sample_inputs(subgraph, draw.random.bits()));
}

TEST_CASE("a large product takes pairs by default, in a bucket too, but not at an odd depth") {
  const Setup setup = setup_with_pairs(0);
  const auto uses_pairs = [&](const graph::Subgraph& subgraph) {
    const search::Tiling tiling = kernels::make_space(subgraph, setup.target).default_tiling();
    return kernels::generate(subgraph, setup.target, tiling).bfloat16_pairs;
  };
  const graph::Subgraph exact = paired_product(planar({200, 128}), planar({128, 256}));
  CHECK(uses_pairs(exact));
  CHECK_FALSE(uses_pairs(paired_product(planar({200, 127}), planar({127, 256}))));
  const graph::Subgraph bucket = graph::bucket_of(exact).value().subgraph;
  CHECK(uses_pairs(bucket));
  check_kernel(exact, setup, kernels::make_space(bucket, setup.target).default_tiling(),
               graph::sample_inputs(exact, 1), true);
}

}  // namespace
}  // namespace aoe::test

#endif
