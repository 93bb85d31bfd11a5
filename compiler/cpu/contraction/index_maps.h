// Matmul, convolution and both its gradients as index maps onto one loop nest.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/cpu/contraction/schedule.h"
#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::kernels {

struct Axis {
  std::int64_t extent = 1;
  graph::Dims strides;  ///< By `TensorSlot`.
  /// In a bucket, where the kernel is given the extent and each stride. Those above are the
  /// largest.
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
  std::vector<Axis> batch;
  std::vector<Axis> rows;
  std::vector<Axis> columns;
  std::vector<Axis> depth;
  graph::Dims offsets;

  [[nodiscard]] const std::vector<Axis>& across(TensorSlot operand) const {
    return operand == SlotA ? rows : columns;
  }
};

graph::Dims extents_of(const std::vector<Axis>& axes);
std::int64_t product_of(const graph::Dims& extents);

/// A tensor of the subgraph as the contractions see it.
struct Operand {
  graph::ValueId id = 0;
  /// Differs from the tensor's own type where it passes through a padded or reordered copy.
  graph::TensorType type;
  graph::Dims origin;  ///< Of the tensor within that copy.
  bool staged = false;

  /// Whether the contractions see 16-bit floats. A copy is always of float32.
  [[nodiscard]] bool narrow() const { return type.dtype != graph::DType::Float32; }
};

struct Formulation {
  std::array<Operand, 3> tensors;  ///< A, B and C.
  /// They write disjoint parts of C. A strided input gradient and a trimmed convolution have
  /// several, so that they multiply no zeros.
  std::vector<Contraction> contractions;
  /// If A is an image that is read in place although it has padding: its height and width. The row
  /// and column that a product reads are then the last two of its offsets.
  graph::Dims bounds;
};

/// What a schedule decides about the index maps.
struct Arrangement {
  bool swap = false;
  std::int64_t relayout = 0;
  /// C must be gapless scratch, as it holds partial sums.
  bool split = false;
  /// Each sum is stored by itself, so C may have any layout.
  bool dot = false;
  /// Virtual only if A is a channels-last image that needs no copy otherwise.
  std::int64_t padding = CopiedPadding;
  /// A is read where it lies, an element at a time, which is quick only for float32.
  bool broadcasts = false;
  bool pairs = false;  ///< It is of a `Pairing`'s subgraph.

  auto operator<=>(const Arrangement&) const = default;
};

/// Whether a bucket leaves any extent or stride of the result open, which rules out staging it.
bool has_open_result(const graph::Subgraph& subgraph);

Formulation formulate(const graph::Subgraph& subgraph, const Epilogue& epilogue,
                      const Arrangement& arrangement);

}  // namespace aoe::kernels
