// Winograd's algorithm for a convolution and both its gradients. Block by block, it transforms the
// operands, does a matrix product at each point of the transformed domain, and transforms back.
//
// A volume is transformed along its height and width, and the taps along its depth are more terms
// of each product. A block is then some consecutive planes of a slab, which is a range of bands.
// The data's block includes the further planes that those read, so each tap reads the same points
// at another offset.
#pragma once

#include <array>
#include <optional>

#include "compiler/analysis/window.h"
#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/contraction/winograd/transform.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::contraction {

/// F(4×4, 3×3) does 36 multiplications where the direct algorithm does 144.
inline constexpr double kWinogradShare = 0.25;

/// Whether the subgraph's heavy operator is an ungrouped 3×3 convolution of stride 1, or a gradient
/// of one. On volumes, the filter may have any depth. With open sizes, its images must be
/// channels-last.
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

  [[nodiscard]] bool volume() const { return tensors_[SlotC].planes.has_value(); }
  [[nodiscard]] TensorSlot data_slot() const { return weight_gradient_ && !swap_ ? SlotB : SlotA; }
  [[nodiscard]] TensorSlot filter_slot() const { return weight_gradient_ ? SlotC : SlotB; }

  std::array<TiledImage, 3> tensors_;  ///< A, B and C.
  /// The depth axis. An input gradient's is that of the convolution that it equals.
  analysis::WindowAxis planes_;
  std::array<bool, 2> constant_{};
  bool weight_gradient_;
  bool input_gradient_;
  bool swap_;
  std::int64_t growth_;
};

}  // namespace aoe::compiler::cpu::contraction
