#include "compiler/cpu/family.h"

#include <stdexcept>
#include <utility>

#include "compiler/analysis/window.h"
#include "compiler/ir/c_printer.h"
#include "graph/analysis/integers.h"
#include "graph/quantization.h"
#include "graph/shapes.h"

namespace aoe::compiler::cpu {
namespace {

FamilyPointer choose_convolution(const graph::Subgraph& subgraph, const graph::Node& conv,
                                 const Target& target) {
  const bool depthwise = analysis::depthwise_multiplier(subgraph, conv) == 1;
  const bool volume = graph::has_volume_window(subgraph, conv);
  if (conv.op == graph::Opcode::ConvWeightGrad && (!subgraph.open.empty() || (depthwise && volume)))
    return make_weight_gradient(subgraph, target);
  if (!depthwise) return make_contraction(subgraph, target);
  return volume ? make_stencil(subgraph, target) : make_window(subgraph, target);
}

FamilyPointer choose_family(const graph::Subgraph& subgraph, const Target& target) {
  const graph::Node* heavy = graph::heavy_node(subgraph);
  if (heavy == nullptr) {
    return graph::is_integer_chain(subgraph) ? make_indexing(subgraph, target)
                                             : make_map_reduce(subgraph, target);
  }
  if (const auto parts = graph::as_separable(subgraph)) return make_separable(*parts, target);
  const bool volume = graph::has_volume_window(subgraph, *heavy);
  if (volume && (!subgraph.open.empty() || graph::reads_bytes(subgraph, *heavy)))
    throw std::invalid_argument("a window with three axes needs floats, and fixed sizes");
  using graph::HeavyOpcode;
  switch (graph::heavy_opcode(*heavy)) {
    case HeavyOpcode::Matmul:
      return make_contraction(subgraph, target);
    case HeavyOpcode::Conv:
    case HeavyOpcode::ConvInputGrad:
    case HeavyOpcode::ConvWeightGrad:
      return choose_convolution(subgraph, *heavy, target);
    case HeavyOpcode::IntegerConv:
      if (FamilyPointer depthwise = make_integer_window(subgraph, target)) return depthwise;
      [[fallthrough]];
    case HeavyOpcode::IntegerMatmul:
      return make_integer_product(subgraph, target);
    case HeavyOpcode::DequantizeMatmul:
      return make_narrow_product(subgraph, target);
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::AvgPool:
    case HeavyOpcode::AvgPoolGrad:
      if (volume) return make_stencil(subgraph, target);
      return graph::reads_bytes(subgraph, *heavy) ? make_integer_window(subgraph, target)
                                                  : make_window(subgraph, target);
    case HeavyOpcode::MaxPoolGrad:
      return make_unpooling(subgraph, target);
    case HeavyOpcode::Resample:
    case HeavyOpcode::ResampleGrad:
      return make_stencil(subgraph, target);
    case HeavyOpcode::Lstm:
    case HeavyOpcode::LstmGrad:
    case HeavyOpcode::Gru:
    case HeavyOpcode::GruGrad:
      return make_recurrence(subgraph, target);
    case HeavyOpcode::Embedding:
    case HeavyOpcode::EmbeddingGrad:
      return make_embedding(subgraph, target);
    case HeavyOpcode::Attention:
    case HeavyOpcode::AttentionGrad:
      return make_attention(subgraph, target);
    case HeavyOpcode::Take:
    case HeavyOpcode::Argmax:
    case HeavyOpcode::Cumsum:
      return make_indexing(subgraph, target);
  }
  throw std::logic_error("invalid opcode");
}

}  // namespace

FamilyPointer make_family(const graph::Subgraph& subgraph, const Target& target) {
  return with_streaming(choose_family(subgraph, target), subgraph, target);
}

Source CpuFamily::generate(const graph::Subgraph& subgraph, const Target& target,
                           const search::Tiling& tiling) const {
  ir::Builder code{subgraph, target.chip.lanes(), target.threads};
  emit(code, tiling);
  const ir::Program program = std::move(code).finish();
  return {.body = ir::print_c(program, target.chip),
          .prepared_bytes = program.prepared_bytes,
          .used = ir::used_buffers(program)};
}

}  // namespace aoe::compiler::cpu
