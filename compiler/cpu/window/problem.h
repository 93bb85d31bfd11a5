// A windowed operator, as its generators see it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::kernels::window {

inline constexpr std::int64_t kFloatBytes = sizeof(float);
inline constexpr std::int64_t kLineFloats = 16;  ///< In a cache line.

/// Rows or columns, in the terms of the forward operator.
struct Axis {
  std::int64_t pixels = 0;
  std::int64_t windows = 0;
  std::int64_t taps = 0;
  std::int64_t stride = 0;
  std::int64_t dilation = 0;
  std::int64_t pad = 0;
  /// The padding that counts in an average's divisor.
  std::int64_t counted_before = 0;
  std::int64_t counted_after = 0;

  /// From a window's first tap to its last.
  [[nodiscard]] std::int64_t reach() const { return (taps - 1) * dilation; }
  /// Where a window's first tap lies.
  [[nodiscard]] ir::Expr start(const ir::Expr& window) const { return window * stride - pad; }
  [[nodiscard]] bool counts_every_tap() const;
  [[nodiscard]] ir::Expr counted_taps(const ir::Expr& window) const;
};

struct Buffer {
  graph::ValueId id = 0;
  graph::TensorType type;
};

struct Problem {
  graph::Opcode op = graph::Opcode::MaxPool;
  Axis rows;
  Axis columns;
  /// Each pixel of the target meets a window's worth of the source's. A weight gradient reads both:
  /// its source is the image, and its target the result's gradient.
  Buffer source;
  Buffer target;
  std::optional<Buffer> indices;
  /// The filter, or its gradient.
  std::optional<Buffer> filter;
  bool constant_filter = false;
  Epilogue epilogue;

  /// Whether the source holds windows and the target pixels.
  [[nodiscard]] bool backward() const {
    return op == graph::Opcode::MaxPoolGrad || op == graph::Opcode::AvgPoolGrad ||
           op == graph::Opcode::ConvInputGrad;
  }
  [[nodiscard]] std::int64_t images() const { return source.type.shape[0]; }
  [[nodiscard]] std::int64_t channels() const { return source.type.shape[1]; }
  /// Of source and target.
  [[nodiscard]] std::int64_t bytes() const {
    return (source.type.elements() + target.type.elements()) * kFloatBytes;
  }
  /// `wanted`, or 1 where the work takes less time than waking the threads.
  [[nodiscard]] std::int64_t worthwhile_tasks(std::int64_t wanted) const;
};

/// Throws `std::invalid_argument` for a subgraph that the family cannot take.
Problem analyse(const graph::Subgraph& subgraph);

}  // namespace aoe::kernels::window
