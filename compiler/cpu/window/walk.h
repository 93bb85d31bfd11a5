// Along one axis: which sources a tile of targets reads, and with which taps. Padding is skipped,
// never copied, and a strided gradient meets only the taps that reach it.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "compiler/cpu/window/problem.h"
#include "compiler/ir/builder.h"

namespace aoe::kernels::window {

struct Use {
  std::size_t target = 0;  ///< Within the tile.
  ir::Expr tap;            ///< Within the group of taps.
};

/// One source, and all that a tile does with it.
struct Visit {
  ir::Expr offset;  ///< From the tile's number times `Walk::step`.
  ir::Expr present;
  std::vector<Use> uses;
};

/// Taps are visited from last to first.
class Walk {
 public:
  /// A tile covers `windows` windows. At most `most_taps` taps are written out; others loop.
  Walk(const Axis& axis, bool backward, std::int64_t windows, std::int64_t most_taps);

  [[nodiscard]] std::int64_t sources() const { return backward_ ? axis_.windows : axis_.pixels; }
  [[nodiscard]] std::int64_t targets() const { return backward_ ? axis_.pixels : axis_.windows; }
  /// The targets in a tile.
  [[nodiscard]] std::int64_t size() const { return size_; }
  /// The sources from one tile to the next; 0 where that is no whole number.
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] std::int64_t tiles() const { return ir::ceil_div(targets(), size_); }
  /// The taps in a group.
  [[nodiscard]] std::int64_t group() const { return group_; }
  /// Whether every tap is known while generating.
  [[nodiscard]] bool unrolled() const { return step_ > 0 && group_ == axis_.taps; }
  /// What the first group of taps reads, by falling offset, wherever the tile is.
  [[nodiscard]] std::vector<Visit> visits() const;

  /// `body(first tap)`
  void each_group(ir::Builder& code, const ir::Builder::IndexedBody& body) const;
  void each_source(ir::Builder& code, const ir::Expr& tile, const ir::Expr& first_tap,
                   const std::function<void(const Visit&)>& body) const;
  /// Whether target `i` of the tile lies in the tensor.
  [[nodiscard]] ir::Expr has_target(const ir::Expr& tile, std::int64_t i) const;

  ir::Range targets_of(ir::Builder& code, const ir::Range& tiles) const;
  ir::Range sources_of(ir::Builder& code, const ir::Range& tiles) const;

 private:
  [[nodiscard]] ir::Expr first_source(const ir::Expr& target) const;
  [[nodiscard]] ir::Expr end_source(const ir::Expr& target) const;

  Axis axis_;
  bool backward_;
  std::int64_t group_;
  std::int64_t size_;
  std::int64_t step_;
};

}  // namespace aoe::kernels::window
