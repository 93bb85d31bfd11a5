// Kernels for GPUs: one schedule, printed as CUDA C or OpenCL C. A reading guide to this folder:
//
//   code.h, values.h     the builder, on the loop IR, and scalar formulas
//   printer.h, prelude.h the two languages
//   team.h               threads that reduce together
//   chain.cpp            pointwise and reduction chains
//   elements.h           a team for each result: window.cpp and indexing.cpp
//   contraction/         matmul and convolution in tiles, on multiply-adds or tensor cores
//   sequence.h           families one after the other, as in attention.cpp
#include "compiler/gpu/generator.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>

#include "compiler/gpu/printer.h"
#include "compiler/gpu/sequence.h"
#include "graph/analysis/fusion.h"
#include "graph/analysis/separable.h"
#include "graph/shapes.h"

namespace aoe::kernels::gpu {

GeneratorPointer make_generator(const graph::Subgraph& subgraph, const Target& target) {
  if (const auto why = graph::why_not_subgraph(subgraph)) throw std::invalid_argument(*why);
  for (const graph::Value& value : subgraph.values) {
    if (value.type.elements() == 0) throw std::invalid_argument("it has an empty tensor");
    // A grid has 2^31 blocks, and the smallest block covers one element.
    if (value.type.elements() >> 36 != 0) throw std::invalid_argument("it is too large for a GPU");
  }
  if (gpu_of(target).threads_per_block < kWarp) {
    throw std::invalid_argument("the device's blocks have fewer than 32 threads");
  }
  const graph::Node* heavy = graph::heavy_node(subgraph);
  if (heavy == nullptr) return make_chain(subgraph, target);
  if (graph::as_separable(subgraph)) return make_pieces(subgraph, target);
  using graph::HeavyOpcode;
  switch (graph::heavy_opcode(*heavy)) {
    case HeavyOpcode::Matmul:
    case HeavyOpcode::Conv:
    case HeavyOpcode::ConvInputGrad:
    case HeavyOpcode::ConvWeightGrad: {
      const auto shapes = graph::window_shapes(subgraph, *heavy);
      const bool depthwise = shapes && shapes->filter[1] == 1 && shapes->image[1] > 1;
      if (depthwise) return make_window(subgraph, target);
      Target allowed = target;
      allowed.tf32 |= heavy->attributes.contains("tf32");
      return make_contraction(subgraph, allowed);
    }
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::MaxPoolGrad:
    case HeavyOpcode::AvgPool:
    case HeavyOpcode::AvgPoolGrad:
      return make_window(subgraph, target);
    case HeavyOpcode::Attention:
    case HeavyOpcode::AttentionGrad:
      return make_attention(subgraph, target);
    case HeavyOpcode::Embedding:
    case HeavyOpcode::EmbeddingGrad:
    case HeavyOpcode::Take:
    case HeavyOpcode::Argmax:
    case HeavyOpcode::Cumsum:
      return make_indexing(subgraph, target);
  }
  throw std::logic_error("invalid opcode");
}

Source generate_source(const Generator& generator, const graph::Subgraph& subgraph,
                       const Target& target, const search::Tiling& tiling) {
  Code code{subgraph, gpu_of(target)};
  generator.emit(code, code.arguments(), tiling);
  Source source = print(std::move(code).finish_program(), gpu_of(target));
  source.tolerance = generator.tolerance(tiling);
  return source;
}

Source peak_source(const Target& target) {
  constexpr std::int64_t kChains = 8;
  constexpr std::int64_t kUnrolled = 16;
  const target::Gpu& gpu = gpu_of(target);
  const std::int64_t threads = powers_of_two(1, gpu.threads_per_block).back();
  const auto rounds =
      static_cast<std::int64_t>(kPeakFlopsPerTask) / (2 * kChains * kUnrolled * threads);
  graph::Subgraph subgraph;
  const graph::ValueId out = subgraph.constant(0);
  subgraph.output(out, {});
  Code code{subgraph, gpu};
  code.launch("peak", {gpu.multiprocessors, threads}, [&](const Expr&, const Expr& thread) {
    // Values that the compiler cannot know, and that stay far from denormals and overflow.
    const Expr factor = code.let("factor", ir::cast(ir::Type::Float, thread + 1) * ir::real(1e-4));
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
  return print(std::move(code).finish_program(), gpu);
}

const target::Gpu& gpu_of(const Target& target) {
  if (!target.chip.gpu) throw std::logic_error("the target is not a GPU");
  return *target.chip.gpu;
}

std::vector<std::int64_t> powers_of_two(std::int64_t least, std::int64_t most) {
  std::vector<std::int64_t> values{least};
  while (values.back() * 2 <= most) values.push_back(values.back() * 2);
  return values;
}

std::int64_t next_power_of_two(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

std::int64_t product(const graph::Dims& extents) {
  return std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies<>{});
}

}  // namespace aoe::kernels::gpu
