// Lowers an operator's index map to strides and offsets, and decides which tensors are copied
// first.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::contraction {

struct StridedAxis {
  std::int64_t extent = 1;
  graph::Dims strides;  ///< By `TensorSlot`.
  /// In a bucket: the positions of the extent and of each stride among the kernel's run-time sizes.
  /// `extent` and `strides` are then their largest values.
  std::int64_t extent_slot = graph::OpenSizes::kFixed;
  graph::Dims slots;

  [[nodiscard]] bool open() const { return extent_slot != graph::OpenSizes::kFixed; }
  [[nodiscard]] ir::Expr size() const { return ir::open_size(extent_slot, extent); }
  [[nodiscard]] ir::Expr stride(std::size_t tensor) const {
    return slots.empty() ? strides[tensor] : ir::open_size(slots[tensor], strides[tensor]);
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

  [[nodiscard]] const std::vector<StridedAxis>& across(TensorSlot operand) const {
    return operand == SlotA ? rows : columns;
  }
};

graph::Dims extents_of(const std::vector<StridedAxis>& axes);

/// A tensor of the subgraph as the contractions see it.
struct Operand {
  graph::ValueId id = 0;
  /// The tensor's own type, or that of its padded or reordered copy.
  graph::TensorType type;
  graph::Dims origin;  ///< Where the tensor starts within that copy.
  bool copied = false;

  /// Whether the contractions read 16-bit floats. A copy is float32, unless
  /// `narrow_copies` is set.
  [[nodiscard]] bool narrow() const { return type.dtype != graph::DType::Float32; }
};

struct Lowering {
  std::array<Operand, 3> tensors;  ///< A, B and C.
  /// Each writes its own part of C. A strided input gradient and a trimmed convolution have
  /// several, so that they multiply no zeros.
  std::vector<Contraction> contractions;
  /// With virtual padding: the height and width of A. The last two strides and offsets then give
  /// the row and the column that a product reads.
  graph::Dims bounds;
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

  auto operator<=>(const LayoutChoices&) const = default;
};

/// Whether the result has a run-time extent or stride. It then cannot be written through a copy.
bool has_open_result(const graph::Subgraph& subgraph);

Lowering lower(const graph::Subgraph& subgraph, const Epilogue& epilogue,
               const LayoutChoices& choices);

}  // namespace aoe::compiler::cpu::contraction
