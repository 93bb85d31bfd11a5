// The kernel that measures the chip's multiply-add peak.
#include <vector>

#include "compiler/gpu/generator.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/c_printer.h"
#include "compiler/kernels.h"

namespace aoe::kernels {

Source peak_kernel(const Target& target) {
  if (target.chip.gpu) return gpu::peak_source(target);
  using ir::Expr;
  constexpr std::int64_t kFloatsPerTask = 64;
  // Enough independent chains to fill every pipe: up to four, each four cycles deep.
  const int chains = target.chip.vector_registers() * 3 / 4;
  const std::int64_t rounds =
      static_cast<std::int64_t>(kPeakFlopsPerTask) / 2 / chains / target.chip.lanes();

  graph::Subgraph subgraph;
  const graph::ValueId buffer = subgraph.input(graph::contiguous({target.threads, kFloatsPerTask}));
  ir::Builder code{subgraph, target.chip.lanes()};
  code.stage("multiply_add", target.threads, [&](const Expr& task) {
    // Values that the compiler cannot know, and that stay far from denormals and overflow.
    const Expr factor = code.let("factor", ir::iota() * ir::real(0.01) + ir::real(0.5));
    const Expr term = code.let("term", ir::iota() + ir::real(1));
    std::vector<Expr> sums(static_cast<std::size_t>(chains));
    double first = 0;
    for (Expr& sum : sums) sum = code.var("sum", ir::splat(ir::real(++first)));
    code.loop("round", rounds, [&](const Expr&) {
      for (const Expr& sum : sums) code.assign(sum, sum * factor + term);
    });
    Expr total = term;
    for (const Expr& sum : sums) total = total + sum;
    code.store(code.argument(buffer) + task * kFloatsPerTask, total);
  });
  return {"// multiply-add peak\n\n", ir::print_c(std::move(code).finish(), target.chip)};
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

}  // namespace aoe::kernels
