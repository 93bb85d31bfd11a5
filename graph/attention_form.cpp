#include "graph/attention_form.h"

namespace aoe::graph {

AttentionForm attention_form(const Node& node) {
  AttentionForm form{.causal = node.ints("causal")[0] != 0,
                     .scale = node.op == "attention_grad" ? 6U : 3U};
  if (node.attributes.contains("softmax")) {
    form.softmax = static_cast<SoftmaxKind>(node.ints("softmax")[0]);
  }
  std::size_t count = node.inputs.size();
  if (node.attributes.contains("fill")) form.fill = --count;
  if (count > form.scale + 1) form.mask = form.scale + 1;
  return form;
}

}  // namespace aoe::graph
