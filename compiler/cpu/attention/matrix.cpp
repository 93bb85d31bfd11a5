#include "compiler/cpu/attention/matrix.h"

#include <algorithm>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::attention {

using ir::Expr;

Matrix head_of(ir::Builder& code, const AttentionLayer& layer, graph::ValueId id,
               const Expr& head) {
  const graph::TensorType& type = layer.subgraph.type(id);
  const auto stride = [&](std::size_t axis) { return axis_stride(layer.subgraph, id, axis); };
  const Expr per_sample = axis_extent(layer.subgraph, layer.q, 1);
  const std::vector<graph::ValueId>& results = layer.node.outputs;
  const bool by_key =
      id == layer.k || id == layer.v || (layer.gradient && (id == results[1] || id == results[2]));
  const std::int64_t sharing = by_key ? layer.group : 1;
  const Expr offset = head / per_sample * stride(0) + head % per_sample / sharing * stride(1);
  const Expr data = code.let("matrix", code.argument(id) + offset);
  if (type.rank() == 3) return {data, 1, stride(2), 0};
  return {data, type.shape[3], stride(2), stride(3)};
}

bool is_buffer(const AttentionLayer& layer, graph::ValueId id) {
  return std::ranges::count(graph::buffer_values(layer.subgraph), id) != 0;
}

Expr scale_of(const ir::Builder& code, const AttentionLayer& layer) {
  for (const graph::Node& node : layer.subgraph.nodes) {
    if (node.op == graph::Opcode::Constant) return ir::real(node.real("value"));
  }
  return number_of(code, layer.scale);
}

Expr number_of(const ir::Builder& code, graph::ValueId id) {
  const Expr argument = code.argument(id);
  return argument.type() == ir::kFloat32 ? argument : ir::element(argument);
}

void copy_rows(ir::Builder& code, const Matrix& to, const Matrix& from, const Expr& rows) {
  emit_copy(
      code, to.data, from.data,
      {{rows, from.row_stride, to.row_stride}, {from.width, from.column_stride, to.column_stride}});
}

Expr column_times_zero(ir::Builder& code, const Matrix& matrix, const Expr& column,
                       const Expr& rows) {
  Expr sum = code.var("sum", ir::real(0));
  code.loop("key", rows, [&](const Expr& row) {
    const Expr value = ir::element(matrix.from(row).data, column * matrix.column_stride);
    code.assign(sum, sum + value * ir::real(0));
  });
  return sum;
}

}  // namespace aoe::compiler::cpu::attention
