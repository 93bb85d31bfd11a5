// The spaces for GPUs at the sizes of real models: their limits and their defaults.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/cut.h"
#include "search/moves.h"
#include "tests/catch.h"
#include "tests/compiler/gpu/harness.h"
#include "tests/compiler/gpu/models.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/samples.h"
#include "tests/graph/networks.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::DType;

TEST_CASE("every tiling of a GPU's spaces is within the device's limits") {
  compiler::Target small = known_target(false);
  small.chip.gpu = {.api = target::GpuApi::OpenCl,
                    .multiprocessors = 20,
                    .threads_per_block = 128,
                    .shared_bytes_per_block = 16 << 10,
                    .shared_bytes_per_multiprocessor = 16 << 10};
  Draw draw{1};
  for (const compiler::Target& target : {known_target(true), small}) {
    const target::Gpu gpu = target.chip.gpu.value_or(target::Gpu{});
    for (const graph::Subgraph& g : model_subgraphs()) {
      const search::Space space = compiler::KernelGenerator(g, target).space();
      std::vector<search::Tiling> tilings = search::draw_many(space, 4, draw.random);
      CHECK_FALSE(tilings.empty());
      tilings.push_back(space.default_tiling());
      for (const search::Tiling& tiling : tilings) {
        const compiler::Source source = compiler::KernelGenerator(g, target).generate(tiling);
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
      REQUIRE(compiler::unsupported(g, known_target(true)) == std::nullopt);
      CHECK_FALSE(
          runtime::read_image(default_source(g, known_target(true)).body).launch.stages.empty());
    }
    if (all.size() > 2)
      GpuHarness::cuda().check_drawn(all[2 + draw.random.below(all.size() - 2)], draw);
  }
}

TEST_CASE("a GPU's defaults use tensor cores only where they may, and split a long thin sum") {
  compiler::Target target = known_target(true);
  const graph::Subgraph square = dense_matmul({2048, 2048, 2048}, DType::Float32);
  CHECK_THAT(default_source(dense_matmul({2048, 2048, 2048}, DType::BFloat16), target).tiling,
             mentions("algorithm=mma"));
  CHECK_FALSE(
      search::parse_tiling(compiler::KernelGenerator(square, target).space(), "algorithm=tf32"));
  CHECK(default_source(square, target).properties.tolerance == 0);
  target.tf32 = true;
  CHECK_THAT(default_source(square, target).tiling, mentions("algorithm=tf32"));
  CHECK(default_source(square, target).properties.tolerance > 0);
  const compiler::Source thin =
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
  const GpuHarness harness = GpuHarness::cuda();
  const runtime::DeviceMemory in = harness.device->allocate(kApart + 4);
  const runtime::DeviceMemory out = harness.device->allocate(16);
  harness.device->fill(in.pointer(), std::byte{1}, 8, {});
  harness.device->fill(in.pointer() + kApart, std::byte{200}, 4, {});
  const std::array buffers{in.pointer(), out.pointer()};
  harness.load(default_source(g, harness.target).body).enqueue({buffers});
  Dims sums(2);
  harness.device->download(sums.data(), out.pointer(), 16, {});
  CHECK(sums == Dims{4, 800});
}

}  // namespace
}  // namespace aoe::test
