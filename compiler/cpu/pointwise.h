// Pointwise operators as vector code, from their formulas in the operator table.
#pragma once

#include <span>

#include "compiler/ir/builder.h"
#include "graph/formula.h"
#include "graph/graph.h"

namespace aoe::kernels {

/// The vector that a pointwise or `constant` node gives, as a tensor of `dtype` would hold it.
/// Operands are vectors or floats.
ir::Expr emit_pointwise(ir::Builder& code, const graph::Node& node, graph::DType dtype,
                        std::span<const ir::Expr> operands);
/// Of any primitive with operands, but for comparisons and `Select`. One operand is given twice.
ir::Expr emit_primitive(graph::Primitive primitive, const ir::Expr& a, const ir::Expr& b);
/// Whether a primitive is a dozen instructions or more.
bool is_function(graph::Primitive primitive);

/// What a tensor of floats, bytes or bools keeps of a vector.
ir::Expr as_stored(const ir::Expr& vector, graph::DType dtype);

}  // namespace aoe::kernels
