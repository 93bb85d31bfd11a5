// Packs operands for a micro-kernel that adds several narrow terms in each lane.
//
// Consecutive terms go side by side into one 32-bit lane. The rest of the generator treats such a
// lane as a float32 of a contraction with a shorter depth, so only the multiply-add differs.
#pragma once

#include <array>
#include <optional>

#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/micro_kernel/table.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::contraction {

class LanePacking {
 public:
  /// Returns nothing if the chip has no such micro-kernel for the operands, or if their terms do
  /// not divide into whole lanes.
  static std::optional<LanePacking> of(const graph::Subgraph& subgraph, const target::Chip& chip);

  [[nodiscard]] const MicroKernel& micro_kernel() const { return *micro_kernel_; }
  /// The subgraph with each operand retyped as a float32 tensor of lanes. Its ids are unchanged.
  [[nodiscard]] const graph::Subgraph& subgraph() const { return packed_; }
  /// The pointer to an operand's lanes. Adds a stage that packs them, unless the terms already lie
  /// side by side.
  [[nodiscard]] ir::Expr pointer(ir::Builder& code, graph::ValueId id) const;
  /// Adds the cost of the stages that `pointer` adds.
  void add_cost(Estimate& estimate, const target::Chip& chip) const;

 private:
  struct OperandTerms {
    graph::ValueId id = 0;
    graph::TensorType firsts;  ///< A view of the tensor that has the first term of each lane.
    std::int64_t stride = 0;   ///< From one term of a lane to the next.
    bool in_place = false;     ///< Whether the tensor can be read as lanes without a copy.
  };

  [[nodiscard]] bool constant(graph::ValueId id) const {
    return packed_.values[id].role == graph::Role::Constant;
  }

  const MicroKernel* micro_kernel_ = nullptr;
  graph::Subgraph packed_;
  std::array<OperandTerms, 2> operands_;
};

}  // namespace aoe::compiler::cpu::contraction
