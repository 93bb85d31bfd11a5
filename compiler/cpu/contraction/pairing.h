// A contraction of bfloat16 as one of float32 at half the depth. Each float of its operands is the
// bits of two terms, so all that moves them is unchanged, and only the multiply-add differs.
#pragma once

#include <array>
#include <optional>

#include "compiler/cpu/contraction/schedule.h"
#include "compiler/ir/builder.h"
#include "compiler/kernels.h"

namespace aoe::kernels {

class Pairing {
 public:
  /// Nothing if the chip has no such instruction, or the subgraph has no pairs.
  static std::optional<Pairing> of(const graph::Subgraph& subgraph, const Target& target);

  /// With the same ids, and the operands as floats.
  [[nodiscard]] const graph::Subgraph& subgraph() const { return paired_; }
  /// Where an operand's pairs are. Adds the stage that makes them, unless they lie side by side.
  [[nodiscard]] ir::Expr pointer(ir::Builder& code, graph::ValueId id) const;
  /// Adds the cost of those stages.
  void add_cost(Estimate& estimate, const target::Chip& chip) const;

 private:
  struct Terms {
    graph::ValueId id = 0;
    graph::TensorType firsts;  ///< The first term of each pair, in the tensor itself.
    std::int64_t partner = 0;  ///< How far on the second lies.

    [[nodiscard]] bool in_place() const;
  };
  [[nodiscard]] bool constant(graph::ValueId id) const {
    return paired_.values[id].role == graph::Role::Constant;
  }

  graph::Subgraph paired_;
  std::array<Terms, 2> operands_;
};

}  // namespace aoe::kernels
