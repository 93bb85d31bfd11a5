// Works out, along one axis, which source pixels a tile of targets reads, and with which taps.
// Padding is skipped and never copied, and a strided gradient uses only the taps that reach it.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "compiler/cpu/sizes.h"
#include "compiler/cpu/window/layer.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::window {

struct TapUse {
  std::size_t target = 0;  ///< An index within the tile.
  ir::Expr tap;            ///< An index within the group of taps.
};

/// One source pixel, and all its uses in a tile.
struct SourceRead {
  ir::Expr offset;  ///< Relative to the tile's number times `AxisTiling::step`.
  ir::Expr present;
  std::vector<TapUse> uses;
};

/// Taps are visited from last to first.
class AxisTiling {
 public:
  /// A tile covers `windows` windows. Up to `max_taps` taps form a group, which is unrolled, and a
  /// loop goes over the groups. `axis` is 2 for the rows and 3 for the columns.
  AxisTiling(const WindowLayer& layer, std::size_t axis, std::int64_t windows,
             std::int64_t max_taps);

  /// Whether the number of sources or targets is open. The counts here are then the typical ones.
  [[nodiscard]] bool open() const {
    return !source_extent_.constant() || !target_extent_.constant();
  }
  /// `tiles` at the sizes of a call.
  [[nodiscard]] ir::Expr actual_tiles() const { return block_count(target_extent_, size_); }

  [[nodiscard]] std::int64_t sources() const { return backward_ ? axis_.windows : axis_.pixels; }
  [[nodiscard]] std::int64_t targets() const { return backward_ ? axis_.pixels : axis_.windows; }
  /// The targets in a tile.
  [[nodiscard]] std::int64_t size() const { return size_; }
  /// The source pixels from one tile to the next, or 0 if that is not a whole number.
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] std::int64_t tiles() const { return ir::ceil_div(targets(), size_); }
  /// The taps in a group.
  [[nodiscard]] std::int64_t group() const { return group_; }
  /// Whether all taps are unrolled.
  [[nodiscard]] bool unrolled() const { return step_ > 0 && group_ == axis_.taps; }
  /// What the first group of taps reads in any tile, by decreasing offset.
  [[nodiscard]] std::vector<SourceRead> reads() const;

  /// Along an open axis, any source or target of a tile may be missing, and testing each is slow.
  /// This tests once for the common case. If it holds, pass `whole` below, which omits most tests.
  /// It is true along a fixed axis, where the few that need a test are known.
  [[nodiscard]] ir::Expr is_whole(const ir::Expr& tile) const;

  /// Calls `body(first tap)` for each group of taps.
  void each_group(ir::Builder& code, const ir::Builder::IndexedBody& body) const;
  void each_source(ir::Builder& code, const ir::Expr& tile, bool whole, const ir::Expr& first_tap,
                   const std::function<void(const SourceRead&)>& body) const;
  /// Whether target `i` of the tile lies in the tensor.
  [[nodiscard]] ir::Expr has_target(const ir::Expr& tile, bool whole, std::int64_t i) const;

  /// These two need fixed sizes.
  ir::Range targets_of(ir::Builder& code, const ir::Range& tiles) const;
  ir::Range sources_of(ir::Builder& code, const ir::Range& tiles) const;

 private:
  /// The least and the greatest offset of a read, over all groups of taps.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> span_of(const SourceRead& read) const;
  /// The least and the greatest offset that a whole tile is sure to find in the source.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> sure_offsets() const;
  [[nodiscard]] ir::Expr first_source(const ir::Expr& target) const;
  [[nodiscard]] ir::Expr end_source(const ir::Expr& target) const;

  WindowAxis axis_;
  bool backward_;
  ir::Expr source_extent_;
  ir::Expr target_extent_;
  std::int64_t group_;
  std::int64_t size_;
  std::int64_t step_;
};

}  // namespace aoe::compiler::cpu::window
