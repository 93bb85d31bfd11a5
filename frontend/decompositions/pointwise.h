// Pointwise functions that have no row in the operator table, in terms of those that have.
#pragma once

#include <optional>

#include "frontend/decompositions/graph_builder.h"

namespace aoe::frontend {

/// Adds nothing if the factor is 1.
ValueId times(GraphBuilder& b, ValueId x, double factor);
/// Computes the powers 2, 3 and -1 without `pow`. Returns nothing for any other exponent.
std::optional<ValueId> power_by_arithmetic(GraphBuilder& b, ValueId x, double exponent,
                                           DType dtype);

ValueId celu(GraphBuilder& b, ValueId x, double alpha);
ValueId cosh(GraphBuilder& b, ValueId x);
ValueId hard_sigmoid(GraphBuilder& b, ValueId x, double alpha, double beta);
ValueId mish(GraphBuilder& b, ValueId x);
/// gamma · elu(x, alpha)
ValueId selu(GraphBuilder& b, ValueId x, double alpha, double gamma);
ValueId shrink(GraphBuilder& b, ValueId x, double limit, double bias);
ValueId sinh(GraphBuilder& b, ValueId x);
ValueId softsign(GraphBuilder& b, ValueId x);
ValueId swish(GraphBuilder& b, ValueId x, double alpha);
ValueId tan(GraphBuilder& b, ValueId x);

}  // namespace aoe::frontend
