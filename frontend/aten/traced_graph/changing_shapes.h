// Finds the calls of an eager dump whose shapes change from step to step.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/aten/recording.h"

namespace aoe::aten {

/// Whether the operator is a convolution or a pooling. A model that has one keeps exact kernels
/// throughout unless the size of its images changes: a batch usually changes only at an epoch's
/// end.
bool works_on_images(std::string_view op);

class ChangingCalls {
 public:
  /// Compares each step with the next, call by call, until their operators differ.
  explicit ChangingCalls(const std::vector<Recording>& recordings);

  [[nodiscard]] bool contains(const Call& call) const;

 private:
  std::set<std::string> descriptions_;
};

}  // namespace aoe::aten
