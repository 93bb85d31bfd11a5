// Dynamic quantisation needs the greatest and the least value of a whole tensor. If a layer norm
// computes that tensor, its kernel can find those of each row as it writes them, which saves a
// pass.
#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace aoe::graph::passes {
namespace {

/// Whether pointwise operators compute `id` from a reduction of its rows. `budget` limits the
/// values that the search visits.
bool follows_row_reduction(Rewriter& rewriter, ValueId id, const Dims& whole, int& budget) {
  const auto node = budget-- > 0 ? rewriter.producer(id) : std::nullopt;
  if (!node) return false;
  if (kind_of(*node) == OpKind::Reduction) {
    return rewriter.shape(node->inputs[0]) == whole &&
           node->ints("axes") == Dims{std::ssize(whole) - 1};
  }
  return kind_of(*node) == OpKind::Pointwise &&
         std::ranges::any_of(node->inputs, [&](ValueId operand) {
           return follows_row_reduction(rewriter, operand, whole, budget);
         });
}

}  // namespace

Graph split_maxima_by_rows(const Graph& graph) {
  return Rewriter::apply(graph, [](Rewriter& rewriter, ValueId id) -> std::optional<ValueId> {
    constexpr int kSearchedValues = 32;
    const auto node = rewriter.producer(id, Opcode::Amax);
    if (!node || rewriter.graph.type(id).elements() != 1) return std::nullopt;
    const TensorType x = rewriter.graph.type(node->inputs[0]);
    int budget = kSearchedValues;
    if (x.rank() < 2 || x.shape.back() == x.elements() || x.dtype != DType::Float32 ||
        !follows_row_reduction(rewriter, node->inputs[0], x.shape, budget)) {
      return std::nullopt;
    }
    const Attributes last{{"axes", Dims{std::ssize(x.shape) - 1}}};
    const ValueId rows = rewriter.graph.add(Opcode::Amax, node->inputs, last);
    return rewriter.graph.add(Opcode::Amax, {rows}, node->attributes,
                              {TensorType{rewriter.graph.type(id)}})[0];
  });
}

}  // namespace aoe::graph::passes
