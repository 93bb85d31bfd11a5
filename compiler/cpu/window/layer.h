// A pooling or depthwise convolution, or a gradient of one, as the window family sees it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "compiler/analysis/window.h"
#include "compiler/cpu/constants.h"
#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::window {

using analysis::WindowAxis;

struct Buffer {
  graph::ValueId id = 0;
  graph::TensorType type;
};

struct WindowLayer {
  graph::Opcode op = graph::Opcode::MaxPool;
  WindowAxis rows;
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

  /// Whether it is an input gradient, whose source has an element for each window.
  [[nodiscard]] bool backward() const {
    return op == graph::Opcode::MaxPoolGrad || op == graph::Opcode::AvgPoolGrad ||
           op == graph::Opcode::ConvInputGrad;
  }
  [[nodiscard]] std::int64_t images() const { return source.type.shape[0]; }
  [[nodiscard]] std::int64_t channels() const { return source.type.shape[1]; }
  /// The size of the source and the target together.
  [[nodiscard]] std::int64_t bytes() const {
    return (source.type.elements() + target.type.elements()) * kFloatBytes;
  }
  /// Returns `wanted`, or 1 if the work takes less time than waking the threads.
  [[nodiscard]] std::int64_t worthwhile_tasks(std::int64_t wanted) const;
};

/// Throws `std::invalid_argument` if the family does not support the subgraph.
WindowLayer analyse(const graph::Subgraph& subgraph);

}  // namespace aoe::compiler::cpu::window
