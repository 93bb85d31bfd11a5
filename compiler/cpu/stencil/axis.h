// Which pixels of its source a stencil reads, along one spatial axis.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "compiler/analysis/window.h"
#include "compiler/ir/builder.h"
#include "graph/analysis/resampling.h"

namespace aoe::compiler::cpu::stencil {

struct Tap {
  ir::Expr source;
  ir::Expr number;                 ///< Its position in the filter.
  std::optional<ir::Expr> weight;  ///< A float, if the stencil interpolates.
};

using TapBody = std::function<void(const Tap&)>;

/// The target's pixels from `begin` up to `end`, whose taps all lie in the source. Each reads
/// `step` further on than the one before it.
struct Interior {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t step = 0;
};

struct Axis {
  /// Emits `body` for each tap of a pixel of the target. The flag says that it is in the interior.
  std::function<void(const ir::Expr&, bool, const TapBody&)> each_tap;
  /// For an average: the integer that divides the sum of a window, given the window's number.
  std::function<ir::Expr(const ir::Expr&)> divisor = [](const ir::Expr&) { return ir::Expr{1}; };
  Interior interior;
};

/// With `backward`, the source has a pixel for each window, and the target is the image.
Interior interior_of(const analysis::WindowAxis& window, bool backward);
Axis sliding_axis(ir::Builder& code, const analysis::WindowAxis& window, bool backward,
                  bool averages);

/// An axis of a resampling. Its extents may be open, and `typical` then has other ones.
struct Resampling {
  graph::ResampledAxis typical;
  ir::Expr inputs;
  ir::Expr outputs;
};

/// It may add a stage that fills the axis's tables.
Axis resampling_axis(ir::Builder& code, const Resampling& along, bool backward);

}  // namespace aoe::compiler::cpu::stencil
