// Matmul, convolution and both its gradients as one batched matrix product (an implicit GEMM):
//
//   C[batch, rows, columns] = Σ over depth of A[batch, rows, depth] · B[batch, depth, columns]
//
// A and B are the operator's operands, in order, and C is its result. An index map says which axis
// of each tensor every loop moves along. It knows nothing of layouts: a family turns it into
// strides, and decides what to do about padding.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/analysis/window.h"
#include "graph/graph.h"

namespace aoe::compiler::analysis {

/// A move of `count` indices along one axis of a tensor.
struct Step {
  std::size_t axis = 0;
  std::int64_t count = 0;
};

/// A move in each of A, B and C.
using Steps = std::array<Step, 3>;

struct Loop {
  std::int64_t extent = 1;
  Steps steps;  ///< The moves of one iteration.
};

struct IndexMap {
  std::vector<Loop> batch;
  std::vector<Loop> rows;
  std::vector<Loop> columns;
  /// The first loop is over an axis of both operands that has no window.
  std::vector<Loop> depth;
  /// The sum of these moves leads to the first term of the first result.
  std::vector<Steps> start;
};

/// The map of a matmul, with every leading axis in the batch.
IndexMap matmul_map(const graph::Dims& a_shape, const graph::Dims& result_shape);
/// A batch loop along which B is broadcast is only more rows for A, and the reverse. This moves
/// such loops in front of the rows or the columns.
void fold_broadcast_batch(IndexMap& map, const graph::TensorType& a, const graph::TensorType& b);

/// Along one image axis of a convolution or of its weight gradient: `count` results from `first`
/// on, each of which sums the `terms` terms from `term` on. The terms of a convolution are its
/// taps, and those of a weight gradient are the output pixels.
struct TermRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t term = 0;
  std::int64_t terms = 0;
};

/// Along one image axis of an input gradient: pixels that the same number of taps reach. With a
/// stride, each pixel is reached by only some of the taps.
///
/// For p < `phases`, i < `pixels` and j < `taps`, the pixel `first + phase_step · p + stride · i`
/// gets tap `tap + p + tap_step · j` times the output pixel `source + i − source_step · j`.
struct PixelClass {
  std::int64_t first = 0;
  std::int64_t phases = 1;
  std::int64_t phase_step = 1;
  std::int64_t pixels = 0;
  std::int64_t tap = 0;
  std::int64_t taps = 0;
  std::int64_t tap_step = 1;
  std::int64_t source = 0;
  std::int64_t source_step = 1;
};

/// A convolution or one of its gradients, in the terms of the forward operator.
struct Convolution {
  /// The subgraph's heavy operator must be one of the three.
  explicit Convolution(const graph::Subgraph& subgraph);

  /// All results and all terms along an axis, including the terms that read padding.
  [[nodiscard]] TermRange full_range(std::size_t d) const;
  /// The map of a part of a convolution or of its weight gradient, given a range for each axis.
  [[nodiscard]] IndexMap map(const std::vector<TermRange>& ranges) const;
  /// The map of a part of an input gradient. Its batch is the groups and then each axis's phases.
  [[nodiscard]] IndexMap map(const std::vector<PixelClass>& classes) const;
  /// The loops of any part that do not move along a spatial axis.
  [[nodiscard]] IndexMap channel_map() const;

  graph::Opcode op = graph::Opcode::Conv;
  std::int64_t images = 0;
  std::int64_t groups = 1;
  std::int64_t group_inputs = 0;   ///< The input channels of one group.
  std::int64_t group_outputs = 0;  ///< The output channels of one group.
  std::vector<WindowAxis> axes;    ///< The spatial axes: two, or three for a volume.
};

}  // namespace aoe::compiler::analysis
