// Lowers an operator's index map to strides and offsets, and decides which tensors are copied
// first.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/analysis/index_map.h"
#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::contraction {

/// An open extent of a strided input gradient, which also depends on the phase. That is the
/// position along a batch axis, and the extent is (`span` − phase) / `step`.
struct PhasedExtent {
  std::size_t batch_axis = 0;
  ir::Expr span;
  std::int64_t step = 1;
};

struct StridedAxis {
  std::int64_t extent = 1;
  graph::Dims strides;  ///< By `TensorSlot`.
  /// With open sizes, `extent` and `strides` are typical values, and these are the true ones.
  std::optional<ir::Expr> open_extent;
  std::vector<ir::Expr> open_strides;
  std::optional<PhasedExtent> phased;

  [[nodiscard]] bool open() const { return open_extent.has_value(); }
  [[nodiscard]] ir::Expr size() const { return open_extent.value_or(extent); }
  [[nodiscard]] ir::Expr stride(std::size_t tensor) const {
    return open_strides.empty() ? strides[tensor] : open_strides[tensor];
  }
};

/// C[batch, rows, columns] = Σ over depth of A[batch, rows, depth] · B[batch, depth, columns].
/// Each group has at least one axis, outermost first. A depth of extent 0 gives zeros.
struct Contraction {
  std::vector<StridedAxis> batch;
  std::vector<StridedAxis> rows;
  std::vector<StridedAxis> columns;
  std::vector<StridedAxis> depth;
  graph::Dims offsets;

  // With open sizes, the columns are one axis, and a depth that is open is one axis too.
  std::vector<ir::Expr> open_offsets;
  /// Whether the rows are located through a `RowTable`. Otherwise they are one axis.
  bool tabled = false;
  /// For each tensor, the distance from any row to the next, if that is always the same.
  std::vector<std::optional<ir::Expr>> row_steps;

  [[nodiscard]] bool open() const { return !open_offsets.empty(); }
  [[nodiscard]] ir::Expr offset(std::size_t tensor) const {
    return open() ? open_offsets[tensor] : offsets[tensor];
  }
  [[nodiscard]] const std::vector<StridedAxis>& across(TensorSlot operand) const {
    return operand == SlotA ? rows : columns;
  }
};

graph::Dims extents_of(const std::vector<StridedAxis>& axes);
std::vector<ir::Expr> sizes_of(const std::vector<StridedAxis>& axes);

/// A tensor of the subgraph as the contractions see it.
struct Operand {
  graph::ValueId id = 0;
  /// The tensor's own type, or that of its padded or reordered copy.
  graph::TensorType type;
  graph::Dims origin;  ///< Where the tensor starts within that copy.
  bool copied = false;
  std::vector<ir::Expr> extents;  ///< With open sizes: those of `type`, at run time.
  std::vector<ir::Expr> strides;
  std::int64_t growth = 1;  ///< How much larger than `type` it is at the size that is estimated.

  [[nodiscard]] std::int64_t elements() const { return type.elements() * growth; }
  /// Whether the contractions read 16-bit floats. A copy is float32, unless
  /// `narrow_copies` is set.
  [[nodiscard]] bool narrow() const { return type.dtype != graph::DType::Float32; }
};

struct Lowering {
  std::array<Operand, 3> tensors;  ///< A, B and C.
  /// Each writes its own part of C. A strided input gradient and a trimmed convolution have
  /// several, so that they multiply no zeros.
  std::vector<Contraction> contractions;
  /// With virtual padding: the spatial extents of A. As many last strides and offsets then give the
  /// position along each that a product reads.
  std::vector<ir::Expr> bounds;
  /// With virtual padding: about what share of its taps a register tile does not skip.
  double used_taps = 1;
};

/// The knobs that affect the lowering.
struct LayoutChoices {
  bool swap = false;
  std::int64_t relayout = 0;
  /// C holds partial sums, so it must be dense scratch.
  bool split = false;
  /// Sums are stored one at a time, so C may have any layout.
  bool dot = false;
  /// Virtual padding applies only if A is a channels-last image that needs no copy for another
  /// reason.
  std::int64_t padding = CopiedPadding;
  /// A is read unpacked, one element at a time, which is fast only for float32.
  bool broadcasts = false;
  bool pairs = false;          ///< The subgraph is that of a `LanePacking`.
  bool narrow_copies = false;  ///< A copy of an operand keeps its dtype.
  /// With open sizes: multiplies the typical number of rows. See `growth_to_estimate`.
  std::int64_t growth = 1;

  auto operator<=>(const LayoutChoices&) const = default;
};

/// Whether the result has a run-time extent or stride. It then cannot be written through a copy.
bool has_open_result(const graph::Subgraph& subgraph);

/// How far `steps` move in each tensor, given the tensors' strides. It adds how far they move
/// along each of A's first `bounds` spatial axes.
template <typename Number>
std::vector<Number> distances_of(const analysis::Steps& steps,
                                 const std::vector<std::vector<Number>>& strides,
                                 std::size_t bounds) {
  std::vector<Number> all;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    // The epilogue's operands move as C does.
    const auto [axis, count] = steps.at(std::min<std::size_t>(i, SlotC));
    all.push_back(strides[i][axis] * count);
  }
  const auto [axis, count] = steps[SlotA];
  for (std::size_t d = 0; d < bounds; ++d) all.emplace_back(axis == 2 + d ? count : 0);
  return all;
}
/// Turns an index map into strides and offsets, given the layouts of the tensors.
Contraction with_strides(const analysis::IndexMap& map, const Lowering& lowering,
                         const Epilogue& epilogue);
/// Exchanges A and B, and with them the rows and the columns.
void swap_operands(Contraction& part);

Lowering lower(const graph::Subgraph& subgraph, const Epilogue& epilogue,
               const LayoutChoices& choices);

}  // namespace aoe::compiler::cpu::contraction
