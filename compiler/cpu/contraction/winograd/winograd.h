// Winograd's algorithm for a convolution and both its gradients. Block by block, it transforms the
// operands, does a matrix product at each point of the transformed domain, and transforms back.
#pragma once

#include <array>
#include <optional>

#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/contraction/winograd/transform.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::contraction {

/// Whether the subgraph's heavy operator is an ungrouped 3×3 convolution of stride 1, or a gradient
/// of one. With open sizes, its images must be channels-last.
bool winograd_applies(const graph::Subgraph& subgraph);

/// The product's rows are tiles, its columns are output channels, and its depth is input channels.
/// For a weight gradient, the rows and columns are the two operands' channels, and the depth is
/// tiles.
class Winograd {
 public:
  /// With open sizes, it is blocked and estimated for `growth` times the typical number of tiles.
  Winograd(const graph::Subgraph& subgraph, std::int64_t algorithm, bool swap, std::int64_t growth);

  /// The rows, columns and depth of the product at one point.
  [[nodiscard]] std::array<std::int64_t, 3> extents() const;
  /// Returns nothing if the schedule is not valid for this convolution.
  [[nodiscard]] std::optional<Estimate> estimate(const ContractionSchedule& schedule,
                                                 const Target& target) const;
  void emit(ir::Builder& code, const ContractionSchedule& schedule, const Target& target,
            const Epilogue& epilogue) const;

 private:
  struct Blocks;
  class Emitter;

  std::array<TiledImage, 3> tensors_;  ///< A, B and C.
  std::array<bool, 2> constant_{};
  bool weight_gradient_;
  bool input_gradient_;
  bool swap_;
  std::int64_t growth_;
};

}  // namespace aoe::compiler::cpu::contraction
