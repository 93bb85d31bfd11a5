// The algorithms that can compute one subgraph. Given a schedule, they estimate it or emit it.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "compiler/cpu/contraction/amx/amx.h"
#include "compiler/cpu/contraction/direct/direct.h"
#include "compiler/cpu/contraction/winograd/line.h"
#include "compiler/cpu/contraction/winograd/winograd.h"

namespace aoe::compiler::cpu::contraction {

class Algorithms {
 public:
  /// Throws `std::invalid_argument` if the family cannot serve the subgraph.
  Algorithms(graph::Subgraph subgraph, Target target);

  [[nodiscard]] const graph::Subgraph& subgraph() const { return subgraph_; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const Epilogue& epilogue() const { return epilogue_; }
  [[nodiscard]] graph::Opcode op() const { return op_; }
  [[nodiscard]] bool open() const { return !subgraph_.open.empty(); }
  /// Whether an operand has 16 bits.
  [[nodiscard]] bool narrow() const { return narrow_; }
  [[nodiscard]] bool has_winograd() const { return !winograds_.empty() || !lines_.empty(); }
  /// Where Winograd's transforms apply, they save more.
  [[nodiscard]] bool has_inner_product() const { return inner_product_ && !has_winograd(); }
  /// Null unless Winograd's algorithm applies in one dimension.
  [[nodiscard]] const LineWinograd* line_winograd(bool typical = false) const {
    return lines_.empty() ? nullptr : &lines_[typical ? 1 : 0];
  }
  [[nodiscard]] const std::optional<LanePacking>& lane_packing() const { return lane_packing_; }
  /// Null if AMX does not apply.
  [[nodiscard]] const MicroKernel* amx_kernel() const { return amx_; }
  /// See `growth_to_estimate`.
  [[nodiscard]] std::int64_t growth() const { return growth_; }

  /// With open sizes, these are for the larger of the sizes that are estimated, unless `typical`.
  /// The tiles and blocks of the kernel are those of the larger size.
  [[nodiscard]] DirectContraction direct(const ContractionSchedule& schedule,
                                         bool typical = false) const;
  [[nodiscard]] AmxContraction amx(const ContractionSchedule& schedule, bool typical = false) const;
  [[nodiscard]] const Winograd& winograd(const ContractionSchedule& schedule,
                                         bool typical = false) const;

  /// Returns nothing if the schedule is not valid.
  [[nodiscard]] std::optional<Estimate> estimate(const ContractionSchedule& schedule,
                                                 bool typical = true) const;
  /// The estimated wall-clock time, in cycles.
  [[nodiscard]] double cycles(const Estimate& guess) const;
  /// The same, or infinity if the schedule is not valid. With open sizes, it is weighted by how
  /// well the schedule does at a larger size.
  [[nodiscard]] double cycles(const ContractionSchedule& schedule) const;

  void emit(ir::Builder& code, const ContractionSchedule& schedule) const;

 private:
  [[nodiscard]] const Lowering& lowering(const graph::Subgraph& seen,
                                         const LayoutChoices& choices) const;

  graph::Subgraph subgraph_;
  Target target_;
  Epilogue epilogue_;
  graph::Opcode op_;
  std::optional<LanePacking> lane_packing_;
  const MicroKernel* amx_;
  bool narrow_;
  bool inner_product_;
  std::int64_t growth_;
  std::int64_t buffer_bytes_;
  std::vector<Winograd> winograds_;
  std::vector<LineWinograd> lines_;
  mutable std::mutex mutex_;
  mutable std::map<LayoutChoices, Lowering> lowerings_;
};

}  // namespace aoe::compiler::cpu::contraction
