// bfloat16 contractions on AMX. Scratch starts as NaN, so multiplying any stray value would show.
#include <fmt/format.h>

#include <cstring>
#include <fstream>

#include "compiler/cpu/micro_kernel/amx_instructions.h"
#include "compiler/toolchain/compiler.h"
#include "compiler/toolchain/process.h"
#include "graph/analysis/bucket.h"
#include "target/extensions.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"
#include "tests/temp_folder.h"

namespace aoe::test {
namespace {

/// Checks an AMX tiling, sometimes with a bfloat16 result, and sometimes with a NaN in the data.
void check_on_amx(graph::Subgraph subgraph, int seed, Draw& draw, bool in_bucket = false) {
  subgraph = with_bfloat16_operands(subgraph);
  if (draw.one_in(2)) subgraph.values[subgraph.outputs[0]].type.dtype = graph::DType::BFloat16;
  const Setup setup = amx_setup(seed);
  const compiler::KernelGenerator generator{
      in_bucket ? graph::bucket_of(subgraph).value().subgraph : subgraph, setup.target};
  const search::Tiling tiling = draw_tiling(generator.space(), draw, "algorithm=amx");
  REQUIRE(generator.properties(tiling).extensions.has(target::Feature::AmxBFloat16));
  CAPTURE(search::format_tiling(generator.space(), tiling));
  graph::Inputs inputs = graph::sample_inputs(subgraph, draw.random.bits());
  if (draw.one_in(3)) {
    // Of a weight gradient, spoil the image: frameworks disagree on a NaN gradient times padding.
    const bool second = graph::heavy_node(subgraph)->op == Opcode::ConvWeightGrad;
    std::vector<std::byte>& data = inputs.buffers[second ? 1 : 0];
    std::memset(data.data() + 2 * draw.between(0, std::ssize(data) / 2 - 1), 0xff, 2);
  }
  check_kernel(subgraph, setup, tiling, inputs, in_bucket);
}

graph::Subgraph draw_product(Draw& draw, std::int64_t batch, std::int64_t least) {
  const auto size = [&] {
    return draw.one_in(3) ? 16 * draw.between(1, 6) : draw.between(least, 90);
  };
  const std::int64_t m = size();
  const std::int64_t n = size();
  const std::int64_t k = size();
  const auto layout = [&](std::int64_t count, std::int64_t rows, std::int64_t columns) {
    graph::Dims shape{count, rows, columns};
    if (batch == 1) shape.erase(shape.begin());
    if (draw.one_in(3)) return draw.strided(shape);
    return batch == 1 && draw.one_in(3) ? transposed(rows, columns) : planar(shape);
  };
  const graph::TensorType a = layout(batch, m, k);
  const graph::TensorType b = layout(draw.one_in(4) ? 1 : batch, k, n);
  const std::int64_t epilogue = draw.one_of({0, 0, 1, 2, 3});
  const graph::Role role = draw.one_in(3) ? graph::Role::Constant : graph::Role::Tensor;
  return matmul(
      a, b, epilogue,
      [&](graph::Dims shape) {
        return draw.one_in(4) ? draw.strided(std::move(shape)) : planar(std::move(shape));
      },
      role);
}

TEST_CASE("matmuls on AMX are right at any size, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(16)));
  CAPTURE(seed);
  Draw draw{seed};
  check_on_amx(draw_product(draw, draw.one_of({1, 1, 3}), 1), seed, draw);
}

TEST_CASE("a bucket's matmul on AMX is right at any size") {
  const int seed = GENERATE(from_range(seeds(10)));
  CAPTURE(seed);
  Draw draw{seed};
  check_on_amx(draw_product(draw, draw.one_of({1, 1, 3}), 2), seed, draw, true);
}

TEST_CASE("convolutions and their gradients on AMX are right at any size, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(24)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t groups = draw.one_of({1, 1, 1, 2});
  const std::int64_t channels = draw.one_of({3, 5, 8, 20, 32, 33});
  Conv conv{
      {draw.between(1, 3), groups * channels, draw.between(1, 7), draw.between(1, 36)},
      {groups * draw.one_of({2, 7, 16, 32, 40}), channels, draw.between(1, 3), draw.between(1, 3)},
      {draw.one_of({1, 1, 2, 3}), draw.one_of({1, 1, 2})},
      {draw.between(0, 1), draw.between(0, 2)},
      {draw.one_of({1, 1, 2}), draw.one_of({1, 1, 2})}};
  conv.fit();
  const graph::Subgraph subgraph =
      draw.one_in(2) ? draw_conv(conv, draw) : conv.subgraph(kConvOps[seed % 3], interleaved);
  check_on_amx(subgraph, seed, draw);
}

TEST_CASE("the products of training and decoding take AMX by default, on a chip that has it") {
  const Conv conv{{8, 64, 28, 28}, {128, 64, 3, 3}, {1, 1}, {1, 1}};
  std::vector products{matmul(planar({500, 256}), transposed(256, 1024)),
                       matmul(planar({500, 1024}), planar({1024, 256})),
                       matmul(transposed(1024, 500), planar({500, 256})),
                       matmul(planar({8, 99, 64}), planar({8, 64, 99}))};
  for (std::size_t i = 0; i < 4; ++i)
    products.push_back(graph::bucket_of(products[i]).value().subgraph);
  for (const Opcode op : kConvOps) products.push_back(conv.subgraph(op, interleaved));
  products.push_back(
      matmul(planar({1, 576}), planar({576, 1536}), 0, planar, graph::Role::Constant));
  const compiler::Target plain{target::generic_chip(target::Isa::Avx512), 2};
  compiler::Target with_amx = plain;
  with_amx.chip.features.add(target::kAmx);
  const auto is_on_amx = [](const graph::Subgraph& subgraph, const compiler::Target& target) {
    return default_source(subgraph, target).body.find("aoe_amx") != std::string::npos;
  };
  for (const graph::Subgraph& product : products)
    CHECK(is_on_amx(with_bfloat16_operands(product), with_amx));
  CHECK_FALSE(is_on_amx(with_bfloat16_operands(products[0]), plain));
  CHECK_FALSE(is_on_amx(products[0], with_amx));
}

/// Compiles a C program with optimisation, and returns how it ended.
toolchain::ProcessResult run_c(const std::string& text, std::vector<std::string> command) {
  const TempFolder folder;
  const std::string program = folder.path() / "program";
  std::ofstream{program + ".c"} << text;
  command.insert(command.end(), {"-O1", program + ".c", "-o", program, "-lm"});
  run_program(command);
  return toolchain::Process{{{program}}}.finish(support::Deadline{}.within(60));
}

TEST_CASE("the model of AMX flushes denormals, and traps where the hardware would fault") {
  const auto [right, body] = GENERATE(table<bool, std::string>({
      // A denormal times 2¹²⁶, plus 1 × 2.
      {true,
       "unsigned x = 0x3f800040, y = 0x40007e80; float z; ldtilecfg(c); tileloadd(1, &x, 4);"
       "tileloadd(2, &y, 4); tdpbf16ps(0, 1, 2); tilestored(0, &z, 4); return z != 2;"},
      {false, "tilezero(0);"},
      {false, "c[48] = 17; ldtilecfg(c);"},
      {false, "c[18] = 8; ldtilecfg(c); tdpbusd(0, 1, 2);"},
  }));
  CAPTURE(body);
  const toolchain::ProcessResult ending =
      run_c(fmt::format("#define INLINE static\n#define NOINLINE static\n#define LOOP for\n{}\n"
                        "unsigned char c[64] = {{1, [16] = 4, 0, 4, 0, 4, [48] = 1, 1, 1}};\n"
                        "int main(void) {{ {} }}",
                        compiler::cpu::kAmxModel, body),
            {"cc"});
  CHECK(ending.succeeded() == right);
  CHECK((ending.cause == toolchain::ProcessResult::Cause::Signal) != right);
}

#if defined(__x86_64__)
TEST_CASE("gcc and clang encode AMX's products as they do Intel's intrinsics") {
  const std::string text = fmt::format(R"(#include <string.h>
#include <immintrin.h>
{}
void ours(void) {{ tdpbf16ps(1, 4, 7); tdpbusd(2, 5, 6); }}
void intels(void) {{ _tile_dpbf16ps(1, 4, 7); _tile_dpbusd(2, 5, 6); }}
int main(void) {{ return memcmp((void*)ours, (void*)intels, 11) != 0; }})",
                                       compiler::cpu::kAmxInstructions);
  CHECK(run_c(text, {GENERATE("gcc", "clang"), "-fcf-protection=none", "-mamx-tile", "-mamx-int8",
                     "-mamx-bf16"})
            .succeeded());
}

TEST_CASE("a kernel for AMX loads only if Linux lets the process use it") {
  const std::string source =
      default_source(with_bfloat16_operands(matmul(planar({64, 64}), planar({64, 64}))),
                     amx_setup(0).target)
          .text();
  const auto load = [&] { return toolchain::compile_kernel(source, target::Isa::Avx2); };
  if (target::request_amx()) {
    CHECK_THROWS_WITH(load(), mentions("Linux does not let this process use AMX"));
  } else {
    CHECK_NOTHROW(load());
  }
}
#endif

}  // namespace
}  // namespace aoe::test
