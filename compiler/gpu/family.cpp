#include "compiler/gpu/family.h"

#include <stdexcept>
#include <utility>

#include "compiler/analysis/window.h"
#include "compiler/gpu/printer.h"
#include "graph/analysis/fusion.h"
#include "graph/analysis/separable.h"
#include "graph/shapes.h"

namespace aoe::compiler::gpu {

FamilyPointer make_family(const graph::Subgraph& subgraph, const Target& target) {
  if (!subgraph.open.empty()) {
    throw std::invalid_argument("its sizes change between calls, and GPU kernels need fixed sizes");
  }
  if (const auto why = graph::why_not_subgraph(subgraph)) throw std::invalid_argument(*why);
  for (const graph::Value& value : subgraph.values) {
    // A grid has at most 2^31 blocks, and the smallest block covers one element.
    if (value.type.elements() >> 36 != 0) throw std::invalid_argument("it is too large for a GPU");
  }
  if (gpu_of(target).threads_per_block < kWarp) {
    throw std::invalid_argument("the device's blocks have fewer than 32 threads");
  }

  const graph::Node* heavy = graph::heavy_node(subgraph);
  if (heavy == nullptr) return make_chain(subgraph, target);
  if (graph::as_separable(subgraph)) return make_pieces(subgraph, target);
  if (graph::has_volume_window(subgraph, *heavy))
    throw std::invalid_argument("only CPUs have kernels for windows with three axes");
  using graph::HeavyOpcode;
  switch (graph::heavy_opcode(*heavy)) {
    case HeavyOpcode::Matmul:
      return make_contraction(subgraph, target);
    case HeavyOpcode::Conv:
    case HeavyOpcode::ConvInputGrad:
    case HeavyOpcode::ConvWeightGrad:
      return analysis::depthwise_multiplier(subgraph, *heavy) ? make_window(subgraph, target)
                                                              : make_contraction(subgraph, target);
    case HeavyOpcode::IntegerMatmul:
    case HeavyOpcode::IntegerConv:
    case HeavyOpcode::DequantizeMatmul:
      throw std::invalid_argument("only CPUs have kernels for quantised products");
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::MaxPoolGrad:
    case HeavyOpcode::AvgPool:
    case HeavyOpcode::AvgPoolGrad:
      return make_window(subgraph, target);
    case HeavyOpcode::Resample:
    case HeavyOpcode::ResampleGrad:
    case HeavyOpcode::Lstm:
    case HeavyOpcode::LstmGrad:
    case HeavyOpcode::Gru:
    case HeavyOpcode::GruGrad:
      throw std::invalid_argument("only CPUs have kernels for " + heavy->name());
    case HeavyOpcode::Attention:
    case HeavyOpcode::AttentionGrad:
      return make_attention(subgraph, target);
    case HeavyOpcode::EmbeddingGrad:
      return make_embedding_gradient(subgraph, target);
    case HeavyOpcode::Embedding:
    case HeavyOpcode::Take:
    case HeavyOpcode::Argmax:
    case HeavyOpcode::Cumsum:
      return make_indexing(subgraph, target);
  }
  throw std::logic_error("invalid opcode");
}

Source GpuFamily::generate(const graph::Subgraph& subgraph, const Target& target,
                           const search::Tiling& tiling) const {
  DeviceBuilder code{subgraph, gpu_of(target)};
  emit(code, code.arguments(), tiling);
  return print(std::move(code).finish_program(), gpu_of(target));
}

const target::Gpu& gpu_of(const Target& target) {
  if (!target.chip.gpu) throw std::logic_error("the target is not a GPU");
  return *target.chip.gpu;
}

}  // namespace aoe::compiler::gpu
