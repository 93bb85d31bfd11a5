// Which calls of an eager dump change their shapes from step to step.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/aten/recording.h"

namespace aoe::aten {

/// A model with such an operator keeps exact kernels throughout: most of its work has no buckets,
/// and it is mostly a short last batch that changes its shapes.
bool works_on_images(std::string_view op);

class ChangingCalls {
 public:
  /// Compares each step with the next, call by call, for as long as their operators agree.
  explicit ChangingCalls(const std::vector<Recording>& recordings);

  [[nodiscard]] bool contains(const Call& call) const;

 private:
  std::set<std::string> descriptions_;
};

}  // namespace aoe::aten
