#include "runtime/host/operator.h"

#include "runtime/host/by_rule.h"
#include "runtime/host/implementation.h"

namespace aoe::host {
namespace {

Implementations make_implementations() {
  Implementations all;
  for (const auto add :
       {add_binary_operators,      add_conversion_operators, add_filter_operators,
        add_grid_operators,        add_indexing_operators,   add_layout_operators,
        add_loss_operators,        add_matrix_operators,     add_packing_operators,
        add_patch_operators,       add_random_operators,     add_recurrence_operators,
        add_reduction_operators,   add_region_operators,     add_resize_operators,
        add_sequence_operators,    add_shape_operators,      add_spectrum_operators,
        add_suppression_operators, add_top_k_operators,      add_unary_operators}) {
    add(all);
  }
  return all;
}

Implementation find_implementation(const onnx::OperatorId& op) {
  static const Implementations table = make_implementations();
  const auto& [domain, name, overload] = op;
  const auto found = table.find(domain.empty() ? name : domain + '.' + name);
  return found != table.end() ? found->second : nullptr;
}

Compute make_compute(const onnx::NodeDef& definition) {
  const Implementation implementation = find_implementation(definition.op);
  if (implementation == nullptr) return compute_by_rule(definition);
  Node node(definition);
  Compute compute = implementation(node);
  node.refuse_unread_attributes();
  return compute;
}

}  // namespace

Operator make_operator(const onnx::NodeDef& node) {
  return [compute = make_compute(node)](std::span<const Value* const> inputs,
                                        std::span<Value> outputs, runtime::Threading threading) {
    compute({inputs, outputs, threading});
  };
}

bool is_implemented(const onnx::OperatorId& op) { return find_implementation(op) != nullptr; }

bool is_random(const onnx::NodeDef& node) {
  const auto& [domain, name, overload] = node.op;
  if (!domain.empty()) return false;
  if (name == "Dropout") return node.inputs.size() > 2 && !node.inputs[2].empty();
  return name.starts_with("Random") || name == "Bernoulli" || name == "Multinomial";
}

}  // namespace aoe::host
