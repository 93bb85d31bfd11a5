// Thread groups: the threads of a block that cooperate on one reduction. A group's threads are its
// lanes.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/gpu/builder.h"
#include "search/space.h"

namespace aoe::compiler::gpu {

enum class Reduction : std::uint8_t { Sum, Max };

/// The reduction's identity, as a float or as an int64.
Expr identity_of(Reduction reduction, bool floats);
/// Combines `value` into the element at `total`.
void accumulate(DeviceBuilder& code, Reduction reduction, const Array& total, const Expr& value);

/// `rows` independent reductions of `terms` terms each.
struct ReductionWork {
  std::int64_t rows = 1;
  std::int64_t terms = 1;
  /// Whether the terms of a row are adjacent in memory. Otherwise the rows are.
  bool terms_adjacent = false;
};

/// How the work is divided. Each row is shared by `split` blocks, and by `lanes` threads in each.
struct ThreadGroups {
  ReductionWork work;
  std::int64_t threads = 1;
  std::int64_t lanes = 1;
  std::int64_t split = 1;

  /// The knobs `threads`, `lanes` and `split`. `from` reads them from the start of a tiling.
  static std::vector<search::Knob> knobs(const target::Gpu& gpu, const ReductionWork& work,
                                         bool may_split);
  static ThreadGroups from(const search::Tiling& tiling, const ReductionWork& work) {
    return {work, tiling[0], tiling[1], tiling[2]};
  }
  /// A default that fills the GPU, and has each warp read adjacent memory.
  static ThreadGroups suggested(const target::Gpu& gpu, const ReductionWork& work, bool may_split);
  /// Drops the lanes and blocks that would have no term.
  [[nodiscard]] ThreadGroups trimmed() const;

  [[nodiscard]] std::int64_t rows_per_block() const { return threads / lanes; }
  [[nodiscard]] std::int64_t row_blocks() const {
    return ir::ceil_div(work.rows, rows_per_block());
  }
  /// Whether the device can hold the grid, and the shared memory to reduce `width` values at once.
  [[nodiscard]] bool fits(const target::Gpu& gpu, std::int64_t width) const;
  [[nodiscard]] std::vector<double> features(const target::Gpu& gpu) const;
};

/// One thread's position among the groups, in a stage that has `row_blocks() * parts` blocks.
class GroupThread {
 public:
  GroupThread(DeviceBuilder& code, const ThreadGroups& groups, std::int64_t parts,
              const Expr& block, const Expr& thread);

  /// Reduces each of `count` registers over the group's lanes in a fixed order, and gives every
  /// lane the results. All threads of the block must reach this code.
  void all_reduce(Reduction reduction, const Array& values, std::int64_t count) const;
  /// Like `all_reduce`, for the row's partial results, which are stored as [parts][rows][count].
  void gather(Reduction reduction, const Array& partials, std::int64_t parts, const Array& values,
              std::int64_t count) const;
  /// Stores the values as the partial results of this row and part.
  void scatter(const Array& partials, const Array& values, std::int64_t count) const;
  /// The thread index of lane `other` in this group.
  [[nodiscard]] Expr thread_of(const Expr& other) const;

  Expr lane;
  Expr part;
  Expr row;        ///< A group past the last row repeats that row, so its loads need no check.
  Expr live;       ///< Whether the group has a row of its own.
  Expr is_leader;  ///< Whether this is the first lane of a live group.

 private:
  DeviceBuilder& code_;
  ThreadGroups groups_;
  Expr thread_;
};

}  // namespace aoe::compiler::gpu
