#include "compiler/peak.h"

#include <numeric>

#include "compiler/gpu/family.h"
#include "compiler/gpu/printer.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/c_printer.h"

namespace aoe::compiler {
namespace {

using ir::Expr;

Source gpu_peak_kernel(const Target& target) {
  constexpr std::int64_t kChains = 8;
  constexpr std::int64_t kUnrolled = 16;
  const target::Gpu& device = gpu::gpu_of(target);
  const std::int64_t threads = powers_of_two(1, device.threads_per_block).back();
  const auto rounds =
      static_cast<std::int64_t>(kPeakFlopsPerTask) / (2 * kChains * kUnrolled * threads);
  graph::Subgraph subgraph;
  const graph::ValueId out = subgraph.constant(0);
  subgraph.output(out, {});
  gpu::DeviceBuilder code{subgraph, device};
  code.launch("peak", {device.multiprocessors, threads}, [&](const Expr&, const Expr& thread) {
    // Values that the compiler cannot know, and that stay far from denormals and overflow.
    const Expr factor = code.let("factor", ir::cast(ir::kFloat32, thread + 1) * ir::real(1e-4));
    std::vector<Expr> sums(kChains);
    double first = 0;
    for (Expr& sum : sums) sum = code.var("sum", ir::real(++first));
    code.loop("repeat", rounds, [&](const Expr&) {
      code.unrolled("i", kUnrolled, [&](const Expr&) {
        for (const Expr& sum : sums) code.assign(sum, sum * factor + factor);
      });
    });
    const Expr total = std::accumulate(sums.begin(), sums.end(), factor);
    code.when(ir::less(total, ir::real(0)), [&] { code.write(code.arguments().at(out), total); });
  });
  return gpu::print(std::move(code).finish_program(), device);
}

Source cpu_peak_kernel(const Target& target) {
  constexpr std::int64_t kFloatsPerTask = 64;
  // Use enough independent sums to fill up to four pipes with a latency of four cycles.
  const int chains = target.chip.vector_registers() * 3 / 4;
  const std::int64_t rounds =
      static_cast<std::int64_t>(kPeakFlopsPerTask) / 2 / chains / target.chip.lanes();

  graph::Subgraph subgraph;
  const graph::ValueId buffer = subgraph.input(graph::contiguous({target.threads, kFloatsPerTask}));
  ir::Builder code{subgraph, target.chip.lanes()};
  code.stage("multiply_add", target.threads, [&](const Expr& task) {
    // Values that the compiler cannot know, and that stay far from denormals and overflow.
    const Expr factor = code.let("factor", code.iota() * ir::real(0.01) + ir::real(0.5));
    const Expr term = code.let("term", code.iota() + ir::real(1));
    std::vector<Expr> sums(static_cast<std::size_t>(chains));
    double first = 0;
    for (Expr& sum : sums) sum = code.var("sum", code.splat(ir::real(++first)));
    code.loop("round", rounds, [&](const Expr&) {
      for (const Expr& sum : sums) code.assign(sum, sum * factor + term);
    });
    Expr total = term;
    for (const Expr& sum : sums) total = total + sum;
    code.store(code.argument(buffer) + task * kFloatsPerTask, total);
  });
  return {"// multiply-add peak\n\n", ir::print_c(std::move(code).finish(), target.chip)};
}

}  // namespace

Source peak_kernel(const Target& target) {
  return target.chip.gpu ? gpu_peak_kernel(target) : cpu_peak_kernel(target);
}

double peak_flops(const Target& target) {
  const auto& gpu = target.chip.gpu;
  return kPeakFlopsPerTask * static_cast<double>(gpu ? gpu->multiprocessors : target.threads);
}

Rates typical_rates(const Target& target) {
  const auto& gpu = target.chip.gpu;
  if (!gpu) return {6e9 * target.chip.lanes() * target.threads, 10e9 * target.threads};
  const auto units = static_cast<double>(gpu->multiprocessors);
  return {(gpu->is_cpu ? 5e9 : 150e9) * units, 10e9 * units};
}

}  // namespace aoe::compiler
