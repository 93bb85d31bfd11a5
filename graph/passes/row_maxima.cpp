// Dynamic quantisation needs the greatest and the least value of a whole tensor. If a layer norm
// computes that tensor, its kernel can find those of each row as it writes them, which saves a
// pass.
#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace aoe::graph::passes {
namespace {

/// Whether a few pointwise operators compute `x` from a reduction of its rows.
bool follows_row_reduction(Rewriter& rewriter, ValueId x) {
  constexpr std::size_t kMaxVisits = 32;
  const Dims shape = rewriter.shape(x);
  std::vector<ValueId> found{x};
  for (std::size_t i = 0; i < std::min(found.size(), kMaxVisits); ++i) {
    const auto node = rewriter.producer(found[i]);
    if (!node) continue;
    if (kind_of(*node) == OpKind::Pointwise) {
      found.insert(found.end(), node->inputs.begin(), node->inputs.end());
    } else if (kind_of(*node) == OpKind::Reduction && rewriter.shape(node->inputs[0]) == shape &&
               node->ints("axes") == Dims{std::ssize(shape) - 1}) {
      return true;
    }
  }
  return false;
}

}  // namespace

Graph split_maxima_by_rows(const Graph& graph) {
  return Rewriter::apply(graph, [](Rewriter& rewriter, ValueId id) -> std::optional<ValueId> {
    const auto node = rewriter.producer(id, Opcode::Amax);
    if (!node || rewriter.graph.type(id).elements() != 1) return std::nullopt;
    const TensorType x = rewriter.graph.type(node->inputs[0]);
    if (x.rank() < 2 || x.shape.back() == x.elements() || x.dtype != DType::Float32 ||
        !follows_row_reduction(rewriter, node->inputs[0])) {
      return std::nullopt;
    }
    const Attributes last{{"axes", Dims{std::ssize(x.shape) - 1}}};
    const ValueId rows = rewriter.graph.add(Opcode::Amax, node->inputs, last);
    return rewriter.graph.add(Opcode::Amax, {rows}, node->attributes,
                              {TensorType{rewriter.graph.type(id)}})[0];
  });
}

}  // namespace aoe::graph::passes
