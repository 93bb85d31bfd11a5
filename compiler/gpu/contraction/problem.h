// Matmul, convolution and both its gradients as linear index maps onto one product of matrices.
// Nothing is padded in memory: an index that leaves a bound reads as zero, or is not written.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/gpu/code.h"
#include "graph/graph.h"

namespace aoe::kernels::gpu {

/// A slot is a number that is linear in the indices: a tensor's offset, or a bounded coordinate.
using Slot = std::size_t;

struct Axis {
  std::int64_t extent = 1;
  graph::Dims strides;  ///< By slot.
};
/// Outermost first, and never empty.
using Axes = std::vector<Axis>;

/// It holds where 0 ≤ slot < limit.
struct Bound {
  Slot slot = 0;
  std::int64_t limit = 0;
};

/// The result of the subgraph and each tensor of its epilogue have a slot, and so do both operands.
Slot slot_of(graph::ValueId id);

/// One tensor's view of the product, with the axes merged that it walks as one. For an operand,
/// `across` is its side of the result and `inner` is the depth; for the result, the rows and
/// columns.
struct View {
  graph::ValueId id = 0;
  graph::DType dtype = graph::DType::Float32;
  Slot slot = 0;
  Axes batch;
  Axes across;
  Axes inner;
  graph::Dims offsets;
  std::vector<Bound> bounds;

  /// The most elements, up to `most`, that lie together and aligned along the end of `axes`.
  [[nodiscard]] std::int64_t vector_width(const Axes& axes, Slot of, std::int64_t most) const;
  /// Whether the bounds hold, at these values of the slots.
  [[nodiscard]] Expr within(const std::vector<Expr>& slots) const;
};

/// Adds to each slot what a flat index over `axes` moves it by.
void advance(Code& code, std::vector<Expr>& slots, const Axes& axes, const Expr& index);

struct Problem {
  std::int64_t batch = 1;
  std::array<std::int64_t, 2> sides{};  ///< The rows and the columns.
  std::int64_t depth = 1;
  /// Of the rows and of the columns. The columns are the side along which the result is contiguous.
  std::array<View, 2> operands;
  View result;
};

Problem formulate(const graph::Subgraph& subgraph);

}  // namespace aoe::kernels::gpu
