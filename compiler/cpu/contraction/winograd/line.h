// Winograd's algorithm for a 1-D convolution with any number of taps.
//
// A tile is four results. The filter is cut into pieces of four taps, of which the last may have
// five. Piece j of a tile reads what piece 0 of the j-th later tile reads, so the image is
// transformed once, and the product at each point sums over pieces and channels. With a dilation of
// d, a tile takes every d-th pixel, and d consecutive tiles are interleaved.
#pragma once

#include <array>
#include <optional>

#include "compiler/analysis/window.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/contraction/winograd/transform.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::contraction {

/// Whether the subgraph's heavy operator is an ungrouped convolution of stride 1 and at least three
/// taps, on channels-last images that are one row high.
bool line_winograd_applies(const graph::Subgraph& subgraph);

class LineWinograd {
 public:
  static constexpr std::int64_t kStep = 4;

  /// With open sizes, it is blocked and estimated for `growth` times the typical length.
  LineWinograd(const graph::Subgraph& subgraph, std::int64_t growth);

  /// The rows, columns and depth of the product at one point, for one image.
  [[nodiscard]] std::array<std::int64_t, 3> extents() const;
  [[nodiscard]] Estimate estimate(const ContractionSchedule& schedule, const Target& target) const;
  void emit(ir::Builder& code, const ContractionSchedule& schedule, const Target& target,
            const Epilogue& epilogue) const;

 private:
  struct Blocks;
  class Emitter;

  [[nodiscard]] ir::Expr tiles_in(const ir::Expr& length) const;
  [[nodiscard]] std::int64_t points() const { return std::ssize(matrices_.data); }

  const graph::Subgraph& subgraph_;
  graph::ValueId image_;
  graph::ValueId filter_;
  graph::ValueId result_;
  analysis::WindowAxis axis_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t pieces_;
  WinogradMatrices matrices_;
  std::int64_t tiles_;  ///< In one image, at the size that is estimated.
};

}  // namespace aoe::compiler::cpu::contraction
