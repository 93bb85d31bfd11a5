// Lowers an operator's index map to a batched matrix product with strides and bounds. Nothing is
// padded in memory: an element that is out of bounds reads as zero, and is not written.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/gpu/builder.h"
#include "graph/graph.h"

namespace aoe::compiler::gpu {

/// Identifies a quantity that is linear in the loop indices: a tensor's offset, or a coordinate
/// that has a bound.
using Slot = std::size_t;

struct GemmAxis {
  std::int64_t extent = 1;
  graph::Dims strides;  ///< Indexed by `Slot`.
};
/// Outermost first, and never empty.
using Axes = std::vector<GemmAxis>;

/// The condition 0 ≤ slot < limit.
struct Bound {
  Slot slot = 0;
  std::int64_t limit = 0;
};

/// The slot for the offset of the subgraph's result, or of a tensor that its epilogue reads.
Slot slot_of(graph::ValueId id);

/// The product's loops as one tensor sees them, merged where they are contiguous in it. For an
/// operand, `across` is its rows or columns, and `inner` is the depth. For the result, they are the
/// rows and the columns.
struct GemmTensor {
  graph::ValueId id = 0;
  graph::DType dtype = graph::DType::Float32;
  Slot slot = 0;
  Axes batch;
  Axes across;
  Axes inner;
  graph::Dims offsets;
  std::vector<Bound> bounds;

  /// The widest aligned vector, up to `most` elements, that can be accessed along the last of
  /// `axes`.
  [[nodiscard]] std::int64_t vector_width(const Axes& axes, Slot of, std::int64_t most) const;
  /// Whether the bounds hold, at these values of the slots.
  [[nodiscard]] Expr within(const std::vector<Expr>& slots) const;
};

/// Advances each slot to the position `index` of the flattened `axes`.
void advance(DeviceBuilder& code, std::vector<Expr>& slots, const Axes& axes, const Expr& index);

struct Gemm {
  std::int64_t batch = 1;
  std::array<std::int64_t, 2> sides{};  ///< The rows and the columns.
  std::int64_t depth = 1;
  /// The operands of the rows and of the columns. The columns are the side along which the result
  /// is contiguous.
  std::array<GemmTensor, 2> operands;
  GemmTensor result;
};

Gemm as_gemm(const graph::Subgraph& subgraph);

}  // namespace aoe::compiler::gpu
