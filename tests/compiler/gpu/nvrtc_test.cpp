// Compiles kernels with NVIDIA's own compiler. Where it is missing, CTest reports a skip.
#include <array>
#include <stdexcept>

#include "compiler/peak.h"
#include "runtime/device/compile.h"
#include "tests/catch.h"
#include "tests/compiler/gpu/models.h"
#include "tests/compiler/harness.h"

namespace aoe::test {
namespace {

/// Catch2 2 cannot skip a case, so this fails it with the words that CTest takes for a skip.
void require_nvrtc() {
  try {
    runtime::image_compiler(target::GpuApi::Cuda, 80);
  } catch (const std::invalid_argument& missing) {
    FAIL("Skipped without NVRTC: " << missing.what());
  }
}

TEST_CASE("NVRTC compiles each GPU space for sm_80 and sm_90, and no default spills") {
  require_nvrtc();
  const std::vector<graph::Subgraph> all = model_subgraphs();
  // The two chips take turns, and each further round swaps them.
  for (const int seed : seeds(static_cast<int>(all.size()))) {
    const std::size_t round = seed / all.size();
    const graph::Subgraph& g = all[seed % all.size()];
    compiler::Target target = known_target((seed % all.size() + round) % 2 == 0);
    target.tf32 = seed % all.size() == 6 || round % 4 >= 2;
    const compiler::Source source = default_source(g, target);
    const runtime::CompiledImage compiled = runtime::compile_image(source.text());
    INFO(source.header << compiled.registers << " registers on " << target.chip.soc_version);
    CHECK(compiled.registers > 0);
    CHECK(compiled.spilled_bytes == 0);
    CHECK(runtime::read_image(compiled.image).code.starts_with("\177ELF"));
  }
  for (const int seed : seeds(8)) {
    Draw draw{seed};
    compiler::Target target = known_target(seed / 4 % 2 == 0);
    target.tf32 = true;
    const graph::Subgraph g =
        std::array{sample_matmul(draw, draw_float(draw)),
                   sample_conv(draw, draw_float(draw), kConvOps[seed % 3]),
                   sample_window(draw, seed / 4), sample_chain(draw, seed / 4)}
            .at(seed % 4);
    const compiler::Source source = compiler::KernelGenerator(g, target).generate(
        draw_tiling(compiler::KernelGenerator(g, target).space(), draw));
    INFO(source.header);
    CHECK(runtime::compile_image(source.text()).registers > 0);
  }
}

TEST_CASE("NVRTC's spills and errors are reported") {
  require_nvrtc();
  const std::string peak = compiler::peak_kernel(known_target(true)).body;
  const std::string spilling =
      "extern \"C\" __global__ void f(int* p) { int a[99]; for (int i = 0; i < 99; ++i) a[i] = "
      "p[i]; *p = a[*p]; }";
  CHECK(runtime::compile_image(peak + spilling).spilled_bytes >= 99 * 4);
  CHECK_THROWS_WITH(runtime::compile_image(peak + "nonsense x;"), mentions("nonsense"));
}

}  // namespace
}  // namespace aoe::test
