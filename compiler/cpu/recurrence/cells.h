// The arithmetic of an LSTM's and a GRU's cell, on one vector of hidden units.
#pragma once

#include <vector>

#include "compiler/ir/builder.h"
#include "graph/analysis/recurrence.h"

namespace aoe::compiler::cpu::recurrence {

using Vectors = std::vector<ir::Expr>;

struct CellInputs {
  Vectors sequence;  ///< The parts of x, or dy.
  /// The product of the previous step with the weights: a part for each gate, with a GRU's bias
  /// added. In a gradient it has one part.
  Vectors product;
  Vectors saved;     ///< Only a gradient reads this.
  ir::Expr carried;  ///< See `CellResults`.
};

struct CellResults {
  Vectors sequence;  ///< y, or the parts of dx.
  Vectors saved;     ///< Only the forward operator writes this.
  Vectors factors;   ///< What the next product multiplies by the weights.
  /// What reaches the next step without a product: an LSTM's c, a GRU's h, or their gradients.
  ir::Expr carried;
};

CellResults emit_cell(ir::Builder& code, const graph::Recurrence& layer, const CellInputs& in);

}  // namespace aoe::compiler::cpu::recurrence
