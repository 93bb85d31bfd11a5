// Pointwise operators as vector code, from their formulas in the operator table.
#pragma once

#include <span>

#include "compiler/ir/builder.h"
#include "graph/formula.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu {

/// Emits a pointwise or `constant` node, and rounds its result as a tensor of `dtype` would. The
/// operands may be vectors or scalar floats.
ir::Expr emit_pointwise(ir::Builder& code, const graph::Node& node, graph::DType dtype,
                        std::span<const ir::Expr> operands);
/// Emits any primitive that has operands, except comparisons and `Select`. A unary one ignores `b`.
ir::Expr emit_primitive(graph::Primitive primitive, const ir::Expr& a, const ir::Expr& b);
/// Whether a primitive takes a dozen instructions or more.
bool is_function(graph::Primitive primitive);

/// The vector as it would be after being stored in a tensor of floats, bytes or bools.
ir::Expr as_stored(const ir::Expr& vector, graph::DType dtype);

}  // namespace aoe::compiler::cpu
