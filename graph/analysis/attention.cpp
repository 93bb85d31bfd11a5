#include "graph/analysis/attention.h"

namespace aoe::graph {

AttentionParams attention_params(const Node& node) {
  const bool gradient = node.op == Opcode::AttentionGrad;
  AttentionParams params{.causal = node.ints("causal")[0] != 0,
                         .after_past = node.ints("causal")[0] == 2,
                         .q = gradient ? 1U : 0U,
                         .scale = gradient ? 6U : 3U};
  if (node.attributes.contains("softmax")) {
    params.softmax = static_cast<SoftmaxKind>(node.ints("softmax")[0]);
  }
  std::size_t count = node.inputs.size();
  if (node.attributes.contains("dropout")) params.seed = count -= 2;
  if (node.attributes.contains("fill")) params.fill = --count;
  if (count > params.scale + 1) params.mask = params.scale + 1;
  return params;
}

}  // namespace aoe::graph
