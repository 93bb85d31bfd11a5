// Shares the reference's largest loops among the job's cores.
#pragma once

#include <cstdint>
#include <functional>

namespace aoe::graph::exact {

struct PartCost {
  double terms = 0;  ///< Its multiply-adds.
  std::int64_t scratch_bytes = 0;
};

/// Calls `body` with each number below `parts`, and throws what it throws. It starts threads only
/// for cores that no other call is using, so calls may nest or run at once. The number of parts
/// must not depend on the machine, or the results would.
void for_each_part(std::int64_t parts, PartCost cost,
                   const std::function<void(std::int64_t)>& body);

}  // namespace aoe::graph::exact
