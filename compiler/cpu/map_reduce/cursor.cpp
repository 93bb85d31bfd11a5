#include "compiler/cpu/map_reduce/cursor.h"

#include <algorithm>

#include "compiler/cpu/pointwise.h"
#include "graph/analysis/integers.h"

namespace aoe::compiler::cpu::map_reduce {

using graph::ValueId;
using ir::Expr;

Cursor::Cursor(ir::Builder& code, const Chain& chain, const Arguments& arguments)
    : code_(&code),
      chain_(&chain),
      arguments_(&arguments),
      index_(chain.axes.size()),
      active_(chain.lanes) {}

Cursor Cursor::moved(std::size_t axis, const Expr& first, std::int64_t offset,
                     const Expr& remaining) const {
  Cursor cursor = *this;
  const std::int64_t skipped = offset * chain_->unit(axis);
  cursor.index_[axis] = first + skipped;
  if (axis + 1 == index_.size())
    cursor.active_ = code_->let("active", ir::min(remaining - skipped, chain_->lanes));
  return cursor;
}

Expr Cursor::place(const std::vector<std::size_t>& axes) const {
  Expr place;
  for (const std::size_t axis : axes) {
    place = place * (chain_->actual_units({axis}) * chain_->unit(axis)) + index_[axis];
  }
  return place;
}

Expr Cursor::counter(ValueId id) const {
  Expr count;
  for (std::size_t axis = 0; axis < index_.size(); ++axis) {
    count = count + index_[axis] * loop_step(chain_->axes[axis], id);
  }
  return count;
}

Expr Cursor::address(ValueId buffer) const {
  Expr offset;
  for (std::size_t axis = 0; axis < index_.size(); ++axis) {
    offset = offset + index_[axis] * chain_->stride(axis, buffer);
  }
  return arguments_->at(buffer) + offset;
}

Expr Cursor::value(ValueId id) {
  if (!values_.contains(id)) {
    const graph::Node* node = chain_->producer(id);
    // Leave a constant unnamed: a maximum with a visible number needs no test for NaN.
    const bool number = node != nullptr && node->op == graph::Opcode::Constant;
    define(id, number ? compute(id) : code_->let("v", compute(id)));
  }
  return values_.at(id);
}

Expr Cursor::compute(ValueId id) {
  const graph::ChainAxis& along = chain_->axes.back();
  const graph::Node* node = chain_->producer(id);
  if (chain_->graph.values[id].role == graph::Role::Scalar) return code_->splat(arguments_->at(id));
  if (node == nullptr)
    return code_->load(address(id), active_, chain_->stride(index_.size() - 1, id));
  if (node->op == graph::Opcode::Iota) {
    const Expr first = code_->splat(counter(id));
    return along.steps[id] != 0 ? first + code_->iota() : first;
  }
  if (node->op == graph::Opcode::Uniform) {
    return ir::call(ir::Op::Uniform, code_->vector_type(),
                    {random_key(node->inputs[0]), counter(id), loop_step(along, id)});
  }
  std::vector<Expr> operands;
  operands.reserve(node->inputs.size());
  for (const ValueId operand : node->inputs) operands.push_back(typed_value(operand));
  const graph::DType dtype = chain_->graph.type(id).dtype;
  if (graph::kind_of(*node) == graph::OpKind::Reduction) return as_stored(operands.front(), dtype);
  return emit_pointwise(*code_, *node, dtype, operands);
}

Expr Cursor::typed_value(ValueId id) {
  const graph::DType dtype = chain_->graph.type(id).dtype;
  return chain_->is_reduction(id) ? code_->let("v", as_stored(value(id), dtype)) : value(id);
}

Expr Cursor::random_key(ValueId seed) {
  if (!keys_.contains(seed)) {
    const graph::Node* node = chain_->producer(seed);
    Expr number = node == nullptr ? ir::element(arguments_->at(seed)) : 0;
    if (node != nullptr && node->op == graph::Opcode::Constant)
      number = graph::truncate_to_int64(node->real("value"));
    keys_[seed] = code_->let("key", ir::call(ir::Op::RandomKey, ir::kIndex, {number}));
  }
  return keys_.at(seed);
}

void Cursor::hoist(std::span<const ValueId> targets, AxisSet loops) {
  for (const ValueId id : chain_->invariants(targets, loops)) value(id);
  for (const graph::Node& node : chain_->graph.nodes) {
    if (node.op == graph::Opcode::Uniform) random_key(node.inputs[0]);
  }
}

void Cursor::store(ValueId output) {
  const Expr stride = chain_->stride(index_.size() - 1, output);
  code_->store(address(output), typed_value(output), stride.is(0) ? 1 : active_,
               stride.is(0) ? 1 : stride);
}

void store_all(Cursors& cursors, const std::vector<ValueId>& outputs) {
  for (Cursor& cursor : cursors) {
    for (const ValueId id : outputs) cursor.value(id);
  }
  for (Cursor& cursor : cursors) {
    for (const ValueId id : outputs) cursor.store(id);
  }
}

Expr combine(const Chain& chain, ValueId reduction, const Expr& a, const Expr& b) {
  return chain.is_sum(reduction) ? a + b : ir::max(a, b);
}

}  // namespace aoe::compiler::cpu::map_reduce
