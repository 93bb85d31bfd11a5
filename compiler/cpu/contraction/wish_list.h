// Memory that a task will soon need, fetched while its multiply-adds leave the memory system idle.
//
// Packing, transforms and the first pass over a block otherwise wait for every line that they
// touch. Their addresses follow no pattern that a micro-kernel could step through, so they are
// listed beforehand, and the micro-kernel works through the list at an even pace.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::kernels {

inline constexpr std::int64_t kLineFloats = 16;  ///< In a cache line.

struct BoxAxis {
  ir::Expr count;
  std::int64_t most = 0;
  std::int64_t stride = 0;
};

class WishList {
 public:
  /// `most_bytes` bounds the list: lines fetched too early would push out others before their use.
  WishList(ir::Builder& code, std::int64_t most_bytes);

  /// Lists the cache lines of a box, if there is room. `times` is how often this code can run.
  void add(const ir::Expr& corner, std::vector<BoxAxis> axes, std::int64_t times = 1);
  /// Ends the list, and spreads it over the `steps` steps of the micro-kernel that follow in the
  /// function being built. There are at most `most_steps`.
  void close(const ir::Expr& steps, std::int64_t most_steps);

  /// Fetches the share of that many steps.
  void advance(std::int64_t steps) const;

 private:
  ir::Builder* code_;
  std::int64_t most_lines_;
  std::int64_t lines_ = 0;  ///< At most.
  double lines_per_step_ = 0;
  ir::Expr list_;
  ir::Expr length_;
  ir::Expr pace_;
  ir::Expr position_;
};

}  // namespace aoe::kernels
