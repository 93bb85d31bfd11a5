// A pooling or depthwise convolution, or a gradient of one, as the window family sees it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/analysis/window.h"
#include "compiler/cpu/constants.h"
#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::window {

using analysis::WindowAxis;

struct Buffer {
  graph::ValueId id = 0;
  graph::TensorType type;  ///< At the typical sizes.
  /// For each axis: the position of its extent, and of its stride, among the run-time sizes.
  graph::Dims extent_slots;
  graph::Dims stride_slots;

  [[nodiscard]] ir::Expr extent(std::size_t axis) const {
    return ir::open_size(extent_slots[axis], type.shape[axis]);
  }
  [[nodiscard]] ir::Expr stride(std::size_t axis) const {
    return ir::open_size(stride_slots[axis], type.strides[axis]);
  }
  [[nodiscard]] std::vector<ir::Expr> strides() const {
    std::vector<ir::Expr> all(type.rank());
    for (std::size_t axis = 0; axis < all.size(); ++axis) all[axis] = stride(axis);
    return all;
  }
};

/// With fewer bytes in its source and target, the work takes less time than waking the threads.
inline constexpr std::int64_t kLeastParallelBytes = 32768;

struct WindowLayer {
  graph::Opcode op = graph::Opcode::MaxPool;
  WindowAxis rows;  ///< Of a volume, which only unpooling takes, these are the planes.
  WindowAxis columns;
  /// Each pixel of the target is computed from a window of the source. A weight gradient reads
  /// both: its source is the image, and its target is the output gradient.
  Buffer source;
  Buffer target;
  std::optional<Buffer> indices;
  /// The filter, or its gradient.
  std::optional<Buffer> filter;
  bool constant_filter = false;
  Epilogue epilogue;
  /// Whether any size is open. The numbers here are then the typical ones.
  bool open = false;

  /// Whether it is an input gradient, whose source has an element for each window.
  [[nodiscard]] bool backward() const {
    return op == graph::Opcode::MaxPoolGrad || op == graph::Opcode::AvgPoolGrad ||
           op == graph::Opcode::ConvInputGrad;
  }
  [[nodiscard]] std::int64_t images() const { return source.type.shape[0]; }
  [[nodiscard]] std::int64_t channels() const { return source.type.shape[1]; }
  /// The operand or result whose pixels the windows cover.
  [[nodiscard]] const Buffer& image() const { return backward() ? target : source; }
  /// The size of the source and the target together.
  [[nodiscard]] std::int64_t bytes() const {
    return (source.type.elements() + target.type.elements()) * kFloatBytes;
  }
  /// Returns `wanted`, or 1 below `kLeastParallelBytes`.
  [[nodiscard]] std::int64_t worthwhile_tasks(std::int64_t wanted) const;
};

/// Throws `std::invalid_argument` if the family does not support the subgraph.
WindowLayer analyse(const graph::Subgraph& subgraph);

}  // namespace aoe::compiler::cpu::window
