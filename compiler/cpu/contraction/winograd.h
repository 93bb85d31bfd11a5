// Winograd convolution and both its gradients: a matrix product at each point of the transformed
// domain, between transforms that run block by block.
#pragma once

#include <array>
#include <optional>

#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/contraction/winograd_transform.h"
#include "compiler/kernels.h"

namespace aoe::kernels {

/// Whether the subgraph's heavy operator is an ungrouped 3×3 convolution of stride 1, or a gradient
/// of one.
bool winograd_applies(const graph::Subgraph& subgraph);

/// Rows, columns and depth are tiles, output channels and input channels; for a weight gradient,
/// the two sides' channels and tiles.
class Winograd {
 public:
  Winograd(const graph::Subgraph& subgraph, std::int64_t algorithm, bool swap);

  /// Of the product at one point: its rows, columns and depth.
  [[nodiscard]] std::array<std::int64_t, 3> extents() const;
  /// Nothing if the schedule cannot compute it.
  [[nodiscard]] std::optional<Estimate> estimate(const Schedule& schedule,
                                                 const Target& target) const;
  void emit(ir::Builder& code, const Schedule& schedule, const Target& target,
            const Epilogue& epilogue) const;

 private:
  struct Blocks;
  class Emitter;

  std::array<Tiled, 3> tensors_;  ///< A, B and C.
  std::array<bool, 2> constant_{};
  bool weight_gradient_;
  bool input_gradient_;
  bool swap_;
};

}  // namespace aoe::kernels
