// A queue of cache lines that a register tile prefetches while its multiply-adds leave memory idle.
//
// Without it, packing, transforms and the first pass over a block stall on every line that they
// touch. Their addresses follow no pattern that the tile's loop could step through. So the kernel
// lists them beforehand, and the loop works through the list at an even rate.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/cpu/constants.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu {

struct BoxAxis {
  ir::Expr count;
  std::int64_t max_count = 0;
  std::int64_t stride = 0;
  std::optional<ir::Expr> open_stride;  ///< Replaces `stride`, if that is known only at run time.
};

BoxAxis box_axis(const ir::Expr& count, std::int64_t max_count, const ir::Expr& stride);

class PrefetchQueue {
 public:
  /// `max_bytes` limits the queue, because lines that are fetched too early evict others before
  /// those are used. If `checked`, the bounds that `add` gets are only estimates, and the kernel
  /// drops the lines that do not fit.
  PrefetchQueue(ir::Builder& code, std::int64_t max_bytes, bool checked = false);

  /// Queues the cache lines of a box, if there is room. The emitted code may run up to `times`
  /// times.
  void add(const ir::Expr& corner, std::vector<BoxAxis> axes, std::int64_t times = 1);
  /// Ends the queue, and spreads it over the next `steps` steps of register tiles, which must be in
  /// the function being built. `steps` is at most `max_steps`.
  void close(const ir::Expr& steps, std::int64_t max_steps);

  /// Prefetches the lines that are due in that many steps.
  void advance(std::int64_t steps) const;

 private:
  ir::Builder* code_;
  std::int64_t max_lines_;
  bool checked_;
  std::int64_t lines_ = 0;  ///< An upper bound on the lines queued so far.
  double lines_per_step_ = 0;
  ir::Expr list_;
  ir::Expr length_;
  ir::Expr rate_;
  ir::Expr position_;
};

}  // namespace aoe::compiler::cpu
