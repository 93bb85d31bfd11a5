// The spaces for GPUs at the sizes of real models: their limits, their defaults, and NVRTC.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/cut.h"
#include "runtime/device/compile.h"
#include "search/moves.h"
#include "target/gpu_names.h"
#include "tests/catch.h"
#include "tests/compiler/cpu/harness.h"
#include "tests/compiler/gpu/bench.h"
#include "tests/compiler/samples.h"
#include "tests/graph/networks.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::DType;

kernels::Target known_target(bool h100) {
  return {
      target::known_gpu(h100 ? "nvidia-h100-sm90" : "nvidia-a100-sm80").value_or(target::Chip{})};
}

LayOut dense(DType dtype, bool channels_last = false) {
  return [=](const Dims& shape) {
    return channels_last ? graph::channels_last(shape, dtype) : graph::contiguous(shape, dtype);
  };
}

graph::Subgraph dense_matmul(const Dims& mnk, DType dtype, std::int64_t epilogue = 0) {
  return matmul_of(dense(dtype)({mnk[0], mnk[2]}), dense(dtype)({mnk[2], mnk[1]}), epilogue,
                   dense(dtype));
}

std::vector<graph::Subgraph> model_subgraphs() {
  const Conv plain{{32, 128, 28, 28}, {128, 128, 3, 3}, {1, 1}, {1, 1}};
  const Conv halving{{32, 128, 56, 56}, {256, 128, 3, 3}, {2, 2}, {1, 1}};
  const Conv depthwise{{32, 96, 56, 56}, {96, 1, 3, 3}, {2, 2}, {1, 1}};
  Draw draw{0};
  return {dense_matmul({4096, 4096, 4096}, DType::Float32),
          dense_matmul({4096, 4096, 4096}, DType::BFloat16, 1),
          dense_matmul({4, 768, 2048}, DType::Float32, 3),
          dense_matmul({1000, 3072, 768}, DType::Float16, 2),
          conv_of(plain, Opcode::Conv, planar, 2, graph::Role::Constant),
          conv_of(halving, Opcode::ConvInputGrad, dense(DType::BFloat16, true)),
          conv_of(plain, Opcode::ConvWeightGrad, planar),
          conv_of(plain, Opcode::Conv, dense(DType::Float16, true), 1),
          conv_of(depthwise, Opcode::Conv, interleaved, 2),
          conv_of(depthwise, Opcode::ConvWeightGrad, planar),
          pool_of(depthwise, Opcode::MaxPool, planar, false, true),
          norm_of(dense(DType::BFloat16)({8192, 4096}), {1}),
          norm_of(interleaved({32, 64, 56, 56}), {0, 2, 3}),
          attention_of({8, 12, 512, 64}, 512, false, true, false, dense(DType::Float16)),
          sample_chain(draw, 2),
          sample_chain(draw, 3),
          sample_indexing(draw, 2),
          sample_indexing(draw, 4)};
}

kernels::Source default_source(const graph::Subgraph& g, const kernels::Target& target) {
  return kernels::generate(g, target, kernels::make_space(g, target).default_tiling());
}

bool has_nvrtc() {
  try {
    return !runtime::image_compiler(target::GpuApi::Cuda).empty();
  } catch (const std::invalid_argument& missing) {
    WARN(missing.what());
    return false;
  }
}

TEST_CASE("every tiling of a GPU's spaces is within the device's limits") {
  kernels::Target small = known_target(false);
  small.chip.gpu = {.api = target::GpuApi::OpenCl,
                    .multiprocessors = 20,
                    .threads_per_block = 128,
                    .shared_bytes_per_block = 16 << 10,
                    .shared_bytes_per_multiprocessor = 16 << 10};
  Draw draw{1};
  for (const kernels::Target& target : {known_target(true), small}) {
    const target::Gpu gpu = target.chip.gpu.value_or(target::Gpu{});
    for (const graph::Subgraph& g : model_subgraphs()) {
      const search::Space space = kernels::make_space(g, target);
      std::vector<search::Tiling> tilings = search::draw_many(space, 4, draw.random);
      CHECK_FALSE(tilings.empty());
      tilings.push_back(space.default_tiling());
      for (const search::Tiling& tiling : tilings) {
        const kernels::Source source = kernels::generate(g, target, tiling);
        INFO(source.header);
        CHECK(search::parse_tiling(space, source.tiling) == tiling);
        CHECK(
            std::ranges::all_of(space.features(tiling), [](double x) { return std::isfinite(x); }));
        for (const runtime::Launch::Stage& stage : runtime::read_image(source.body).launch.stages) {
          CHECK(stage.threads <= gpu.threads_per_block);
          CHECK(stage.block_bytes <= gpu.shared_bytes_per_block);
        }
      }
    }
  }
}

TEST_CASE("every subgraph of a random network has a default on a GPU") {
  for (const int seed : seeds(6)) {
    Draw draw{seed};
    const auto size = [&] { return draw.between(1, std::int64_t{1} << draw.between(0, 17)); };
    std::vector<graph::Subgraph> all{dense_matmul({size(), size(), size()}, draw_float(draw)),
                                     norm_of(planar({size(), size()}), {seed % 2})};
    for (const graph::Piece& piece : graph::cut(graph::random_network(seed, 6)))
      all.push_back(piece.subgraph);
    for (const graph::Subgraph& g : all) {
      REQUIRE(kernels::unsupported(g, known_target(true)) == std::nullopt);
      CHECK_FALSE(
          runtime::read_image(default_source(g, known_target(true)).body).launch.stages.empty());
    }
    if (all.size() > 2)
      GpuBench::cuda().check_drawn(all[2 + draw.random.below(all.size() - 2)], draw);
  }
}

TEST_CASE("a GPU's defaults use tensor cores only where they may, and split a long thin sum") {
  kernels::Target target = known_target(true);
  const graph::Subgraph square = dense_matmul({2048, 2048, 2048}, DType::Float32);
  CHECK_THAT(default_source(dense_matmul({2048, 2048, 2048}, DType::BFloat16), target).tiling,
             mentions("algorithm=mma"));
  CHECK_FALSE(search::parse_tiling(kernels::make_space(square, target), "algorithm=tf32"));
  CHECK(default_source(square, target).tolerance == 0);
  target.tf32 = true;
  CHECK_THAT(default_source(square, target).tiling, mentions("algorithm=tf32"));
  CHECK(default_source(square, target).tolerance > 0);
  const kernels::Source thin =
      default_source(dense_matmul({16, 1, 7200000}, DType::Float32), target);
  CHECK(runtime::read_image(thin.body).launch.stages[0].blocks >= 132);
}

TEST_CASE("a GPU's indices have 64 bits where 32 would overflow, and are right") {
  const graph::Subgraph huge = dense_matmul({65536, 65536, 8}, DType::Float32);
  CHECK_THAT(default_source(huge, known_target(true)).body, mentions("typedef long long idx;"));

  // Only the pages that hold the two rows are ever touched.
  constexpr std::int64_t kApart = (std::int64_t{1} << 32) + 4;
  graph::Graph g;
  g.output(g.add(Opcode::Sum, {g.input({DType::Uint8, {2, 4}, {kApart, 1}})}, {{"axes", Dims{1}}}),
           {1, 1});
  const GpuBench bench = GpuBench::cuda();
  const runtime::DeviceMemory in = bench.device->allocate(kApart + 4);
  const runtime::DeviceMemory out = bench.device->allocate(16);
  bench.device->fill(in.pointer(), std::byte{1}, 8, {});
  bench.device->fill(in.pointer() + kApart, std::byte{200}, 4, {});
  const std::array buffers{in.pointer(), out.pointer()};
  bench.load(default_source(g, bench.target).body).enqueue({buffers});
  Dims sums(2);
  bench.device->download(sums.data(), out.pointer(), 16, {});
  CHECK(sums == Dims{4, 800});
}

TEST_CASE("NVRTC compiles each GPU space for sm_80 and sm_90, and no default spills") {
  if (!has_nvrtc()) return;
  const std::vector<graph::Subgraph> all = model_subgraphs();
  // The two chips take turns, and each further round swaps them.
  for (const int seed : seeds(static_cast<int>(all.size()))) {
    const std::size_t round = seed / all.size();
    const graph::Subgraph& g = all[seed % all.size()];
    kernels::Target target = known_target((seed % all.size() + round) % 2 == 0);
    target.tf32 = seed % all.size() == 6 || round % 4 >= 2;
    const kernels::Source source = default_source(g, target);
    const runtime::CompiledImage compiled = runtime::compile_image(source.text());
    INFO(source.header << compiled.registers << " registers on " << target.chip.soc_version);
    CHECK(compiled.registers > 0);
    CHECK(compiled.spilled_bytes == 0);
    CHECK(runtime::read_image(compiled.image).code.starts_with("\177ELF"));
  }
  for (const int seed : seeds(8)) {
    Draw draw{seed};
    kernels::Target target = known_target(seed / 4 % 2 == 0);
    target.tf32 = true;
    const graph::Subgraph g =
        std::array{sample_matmul(draw, draw_float(draw)),
                   sample_conv(draw, draw_float(draw), kConvOps[seed % 3]),
                   sample_window(draw, seed / 4), sample_chain(draw, seed / 4)}
            .at(seed % 4);
    const kernels::Source source =
        kernels::generate(g, target, draw_tiling(kernels::make_space(g, target), draw));
    INFO(source.header);
    CHECK(runtime::compile_image(source.text()).registers > 0);
  }
}

TEST_CASE("NVRTC's spills and errors are reported") {
  if (!has_nvrtc()) return;
  const std::string peak = kernels::peak_kernel(known_target(true)).body;
  const std::string spilling =
      "extern \"C\" __global__ void f(int* p) { int a[99]; for (int i = 0; i < 99; ++i) a[i] = "
      "p[i]; *p = a[*p]; }";
  CHECK(runtime::compile_image(peak + spilling).spilled_bytes >= 99 * 4);
  CHECK_THROWS_WITH(runtime::compile_image(peak + "nonsense x;"), mentions("nonsense"));
}

}  // namespace
}  // namespace aoe::test
