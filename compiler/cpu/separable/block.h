// The three layers of a separable block, a way to compute them, and the code for it.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/cpu/window/problem.h"
#include "graph/analysis/separable.h"
#include "target/chip.h"

namespace aoe::kernels::separable {

/// A 1×1 convolution.
struct Mixer {
  explicit Mixer(const graph::Subgraph& part);

  window::Buffer source;
  window::Buffer filter;
  window::Buffer target;
  Epilogue epilogue;
};

struct Block {
  explicit Block(const graph::Separable& parts);

  std::optional<Mixer> before;
  window::Problem depthwise;
  std::optional<Mixer> after;

  /// The rows of the depthwise convolution's source that a band of its result reads.
  [[nodiscard]] std::int64_t source_rows(std::int64_t band) const {
    return (band - 1) * depthwise.rows.stride + depthwise.rows.reach() + 1;
  }
};

/// The knobs, in order.
struct Schedule {
  std::int64_t parts = 1;    ///< The tasks that share an image's rows.
  std::int64_t groups = 1;   ///< The tasks that share its channels; 1 if a mixer follows.
  std::int64_t band = 1;     ///< In rows of the result.
  std::int64_t vectors = 1;  ///< The channels that go through a band together.
  std::int64_t rows = 1;     ///< Of the first mixer's register tile.
  std::int64_t columns = 1;  ///< Of the depthwise tile.
  std::int64_t after_rows = 1;
  std::int64_t after_vectors = 1;
  std::int64_t unroll = 1;
};

void emit_block(ir::Builder& code, const Block& block, const Schedule& schedule,
                const target::Chip& chip);

}  // namespace aoe::kernels::separable
