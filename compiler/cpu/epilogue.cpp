#include "compiler/cpu/epilogue.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "compiler/cpu/pointwise.h"
#include "compiler/cpu/sizes.h"
#include "graph/analysis/fusion.h"

namespace aoe::compiler::cpu {
namespace {

using ir::Expr;

/// Estimates the instructions that a formula takes.
int length_of(const graph::Formula& formula) {
  constexpr int kPolynomial = 15;
  int length = formula.operands.empty() ? 0 : 1;
  if (is_function(formula.primitive)) length = kPolynomial;
  for (const graph::Formula& operand : formula.operands) length += length_of(operand);
  return length;
}

}  // namespace

Epilogue::Epilogue(const graph::Subgraph& subgraph) {
  const graph::Node* heavy = graph::heavy_node(subgraph);
  const auto is_input = [&](graph::ValueId id) {
    return std::ranges::find(subgraph.inputs, id) != subgraph.inputs.end();
  };
  if (subgraph.outputs.size() != 1 || !std::ranges::all_of(heavy->inputs, is_input)) {
    throw std::invalid_argument(heavy->name() +
                                " must read only inputs, and the subgraph must have one output");
  }
  for (const graph::Value& value : subgraph.values) dtypes_.push_back(value.type.dtype);
  source_ = heavy->outputs[0];
  result_ = subgraph.outputs[0];
  const graph::Dims& shape = subgraph.type(source_).shape;
  if (subgraph.type(result_).shape != shape) {
    throw std::invalid_argument("the chain after " + heavy->name() + " changes its shape");
  }
  for (const graph::Node& node : subgraph.nodes) {
    if (&node == heavy) continue;
    if (node.op != graph::Opcode::Constant && graph::kind_of(node) != graph::OpKind::Pointwise) {
      throw std::invalid_argument(node.name() + " cannot follow " + heavy->name() +
                                  " in one kernel");
    }
    if (node.op != graph::Opcode::Constant && !graph::is_float(dtypes_[node.outputs[0]]) &&
        !graph::fits_epilogue(subgraph, *heavy, node)) {
      throw std::invalid_argument("the chain after " + heavy->name() + " must give floats");
    }
    nodes_.push_back(node);
    for (const graph::ValueId id : node.inputs) {
      if (!is_input(id) || subgraph.values[id].role == graph::Role::Scalar ||
          std::ranges::find(tensors_, id) != tensors_.end()) {
        continue;
      }
      tensors_.push_back(id);
      strides_.push_back(subgraph.type(id).strides);
      strides_.back().resize(shape.size());
      std::vector<Expr>& open = open_strides_.emplace_back(shape.size());
      for (std::size_t axis = 0; axis < subgraph.type(id).rank(); ++axis)
        open.at(axis) = axis_stride(subgraph, id, axis);
    }
  }
}

bool Epilogue::is_long() const {
  constexpr int kMaxInstructions = 6;
  int length = 0;
  for (const graph::Node& node : nodes_) {
    if (const auto& formula = graph::operator_of(node.op).formula) length += length_of(*formula);
    // Rounding an intermediate to bfloat16 takes several instructions. The store rounds the result.
    const graph::ValueId id = node.outputs[0];
    if (id != result_ && dtypes_[id] == graph::DType::BFloat16) length += kMaxInstructions;
  }
  return length > kMaxInstructions;
}

Expr Epilogue::apply(ir::Builder& code, const Expr& value, const Loader& load,
                     const Emitter& emit) const {
  if (empty()) return value;
  const graph::DType dtype = dtypes_[source_];
  std::map<graph::ValueId, Expr> values{
      {source_, code.let("result", graph::is_float(dtype) ? as_stored(value, dtype) : value)}};
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    values[tensors_[i]] = code.let("operand", load(i, code.argument(tensors_[i])));
  }
  for (const graph::Node& node : nodes_) {
    std::vector<Expr> operands;
    operands.reserve(node.inputs.size());
    for (const graph::ValueId id : node.inputs) {
      operands.push_back(values.contains(id) ? values[id] : code.argument(id));
    }
    const std::optional<Expr> own = emit ? emit(node, operands) : std::nullopt;
    values[node.outputs[0]] =
        own ? *own : emit_pointwise(code, node, dtypes_[node.outputs[0]], operands);
  }
  return values.at(result_);
}

Expr Epilogue::apply(ir::Builder& code, const Expr& value, std::span<const Expr> position,
                     std::size_t vector_axis, const Expr& active) const {
  return apply(code, value, [&](std::size_t i, const Expr& tensor) {
    const std::vector<Expr>& strides = open_strides_[i];
    return code.load(tensor + offset_of(position, strides), active, strides[vector_axis]);
  });
}

Expr offset_of(std::span<const Expr> position, std::span<const std::int64_t> strides) {
  return offset_of(position, std::vector<Expr>(strides.begin(), strides.end()));
}

Expr offset_of(std::span<const Expr> position, const std::vector<Expr>& strides) {
  Expr offset = 0;
  for (std::size_t i = 0; i < position.size(); ++i) offset = offset + position[i] * strides[i];
  return offset;
}

}  // namespace aoe::compiler::cpu
