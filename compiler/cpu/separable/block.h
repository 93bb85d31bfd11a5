// The layers of a separable block, the knobs of its kernel, and its code.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/cpu/window/layer.h"
#include "graph/analysis/separable.h"
#include "target/chip.h"

namespace aoe::compiler::cpu::separable {

/// A 1×1 convolution.
struct PointwiseConv {
  explicit PointwiseConv(const graph::Subgraph& part);

  window::Buffer source;
  window::Buffer filter;
  window::Buffer target;
  Epilogue epilogue;
};

struct SeparableBlock {
  explicit SeparableBlock(const graph::Separable& parts);

  std::optional<PointwiseConv> before;
  window::WindowLayer depthwise;
  std::optional<PointwiseConv> after;

  /// How many source rows the depthwise convolution reads for `band` rows of its result.
  [[nodiscard]] std::int64_t source_rows(std::int64_t band) const {
    return (band - 1) * depthwise.rows.stride + depthwise.rows.reach() + 1;
  }
};

/// The knobs, in order.
struct SeparableSchedule {
  std::int64_t parts = 1;    ///< The tasks that share an image's rows.
  std::int64_t groups = 1;   ///< The tasks that share its channels; 1 if there is an `after`.
  std::int64_t band = 1;     ///< The result's rows in a band.
  std::int64_t vectors = 1;  ///< The vectors of channels in a strip.
  std::int64_t rows = 1;     ///< The height of the register tile of `before`.
  std::int64_t columns = 1;  ///< The width of the depthwise tile.
  std::int64_t after_rows = 1;
  std::int64_t after_vectors = 1;
  std::int64_t unroll = 1;
};

void emit_block(ir::Builder& code, const SeparableBlock& block, const SeparableSchedule& schedule,
                const target::Chip& chip);

}  // namespace aoe::compiler::cpu::separable
