// Teams: the threads of a block that share one reduction.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/gpu/code.h"
#include "search/space.h"

namespace aoe::kernels::gpu {

enum class Reduction : std::uint8_t { Sum, Max };

/// Of floats, or else of int64.
Expr identity_of(Reduction reduction, bool floats);
/// Folds `value` into the element at `total`.
void accumulate(Code& code, Reduction reduction, const Array& total, const Expr& value);

/// `rows` independent reductions of `terms` terms each.
struct Work {
  std::int64_t rows = 1;
  std::int64_t terms = 1;
  /// Whether neighbours in memory are terms of one row, and not one term of several rows.
  bool terms_adjacent = false;
};

/// How work is dealt out: `lanes` threads of a block to each row, in each of `split` blocks.
struct Teams {
  Work work;
  std::int64_t threads = 1;
  std::int64_t lanes = 1;
  std::int64_t split = 1;

  /// The knobs `threads`, `lanes` and `split`, and a tiling that opens with their values.
  static std::vector<search::Knob> knobs(const target::Gpu& gpu, const Work& work, bool may_split);
  static Teams from(const search::Tiling& tiling, const Work& work) {
    return {work, tiling[0], tiling[1], tiling[2]};
  }
  /// Fills the GPU, with each warp on adjacent memory.
  static Teams suggested(const target::Gpu& gpu, const Work& work, bool may_split);
  /// Without lanes or blocks that would have no term.
  [[nodiscard]] Teams trimmed() const;

  [[nodiscard]] std::int64_t rows_per_block() const { return threads / lanes; }
  [[nodiscard]] std::int64_t row_blocks() const {
    return ir::ceil_div(work.rows, rows_per_block());
  }
  /// Whether the grid fits, and so does the shared memory to reduce `width` values at once.
  [[nodiscard]] bool fits(const target::Gpu& gpu, std::int64_t width) const;
  [[nodiscard]] std::vector<double> features(const target::Gpu& gpu) const;
};

/// One thread's place among the teams of a stage of `row_blocks() * parts` blocks.
class Member {
 public:
  Member(Code& code, const Teams& teams, std::int64_t parts, const Expr& block, const Expr& thread);

  /// Gives every lane the reduction over all lanes of each of `count` registers, in a fixed order.
  /// The whole block must get here.
  void all_reduce(Reduction reduction, const Array& values, std::int64_t count) const;
  /// Likewise the reduction of the row's partial results, which lie as [parts][rows][count].
  void gather(Reduction reduction, const Array& partials, std::int64_t parts, const Array& values,
              std::int64_t count) const;
  /// Stores the values as the partial results of this row and part.
  void scatter(const Array& partials, const Array& values, std::int64_t count) const;
  /// The thread that is lane `other` of the same team.
  [[nodiscard]] Expr thread_of(const Expr& other) const;

  Expr lane;
  Expr part;
  Expr row;    ///< A team beyond the last row repeats it, so that it may load freely.
  Expr live;   ///< Whether the team has a row of its own.
  Expr leads;  ///< Whether it is the first lane of a live team.

 private:
  Code& code_;
  Teams teams_;
  Expr thread_;
};

}  // namespace aoe::kernels::gpu
