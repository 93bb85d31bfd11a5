// The micro-kernel for bfloat16. A machine that lacks its instruction runs the portable definition.
#include "compiler/toolchain/compiler.h"
#include "graph/analysis/bucket.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"
#include "tests/temp_folder.h"

namespace aoe::test {
namespace {

/// An AVX-512 target, or else NEON, which is emulated and so runs on any machine.
Setup setup_with_pairs(int seed) {
  Setup setup = setup_for(seed % 3 == 1 ? seed - 1 : seed);
  setup.target.chip.features.add({target::Feature::FastBFloat16Dot});
  return setup;
}

graph::Subgraph paired_product(const graph::TensorType& a, const graph::TensorType& b,
                               std::int64_t epilogue = 0, graph::Role role = graph::Role::Tensor) {
  return with_bfloat16_operands(matmul(a, b, epilogue, planar, role));
}

TEST_CASE("matmul and convolution on pairs of bfloat16 are as accurate as in float32") {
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
  // The divisor gives matmuls and convolutions each a turn on both instruction sets.
  const Setup setup = setup_with_pairs(seed / 3);
  const search::Tiling tiling =
      draw_tiling(compiler::KernelGenerator(subgraph, setup.target).space(), draw, "pairs=yes");
  REQUIRE_FALSE(
      compiler::KernelGenerator(subgraph, setup.target).properties(tiling).extensions.empty());
  check_kernel(subgraph, setup, tiling, graph::sample_inputs(subgraph, draw.random.bits()));
}

#if defined(__x86_64__)
TEST_CASE("only a chip with the feature gets the instruction, and the compiler accepts it") {
  const graph::Subgraph subgraph = paired_product(planar({200, 128}), planar({128, 256}));
  CHECK_THAT(default_source(subgraph, setup_for(0).target).body, !mentions("vdpbf16ps"));
  const std::string source = default_source(subgraph, setup_with_pairs(0).target).text();
  CHECK_THAT(source, mentions("vdpbf16ps"));
  support::Environment environment = support::read_environment();
  environment.compiler = GENERATE("gcc", "clang");
  const TempFolder folder;
  const toolchain::Compiler c_compiler{environment, target::Isa::Avx512};
  CHECK(c_compiler.build(std::array{source}, folder.path())[0].error.empty());
}
#endif

TEST_CASE("a large product takes pairs by default, in a bucket too, but not at an odd depth") {
  const Setup setup = setup_with_pairs(0);
  const auto uses_pairs = [&](const graph::Subgraph& subgraph) {
    return default_source(subgraph, setup.target)
        .properties.extensions.has(target::Feature::FastBFloat16Dot);
  };
  const graph::Subgraph exact = paired_product(planar({200, 128}), planar({128, 256}));
  CHECK(uses_pairs(exact));
  CHECK_FALSE(uses_pairs(paired_product(planar({200, 127}), planar({127, 256}))));
  const graph::Subgraph bucket = graph::bucket_of(exact).value().subgraph;
  CHECK(uses_pairs(bucket));
  check_kernel(exact, setup,
               compiler::KernelGenerator(bucket, setup.target).space().default_tiling(),
               graph::sample_inputs(exact, 1), true);
}

}  // namespace
}  // namespace aoe::test
