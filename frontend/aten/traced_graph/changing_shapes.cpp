#include "frontend/aten/traced_graph/changing_shapes.h"

#include <algorithm>
#include <utility>

namespace aoe::aten {

bool works_on_images(std::string_view op) {
  return op.starts_with("aten.convolution") || op.find("_pool2d") != std::string_view::npos;
}

ChangingCalls::ChangingCalls(const std::vector<Recording>& recordings) {
  const auto on_images = [](const Event& event) { return works_on_images(event.call.op); };
  for (const Recording& recording : recordings) {
    // GPU kernels have no buckets.
    if (recording.context.device != "cpu") continue;
    for (std::size_t s = 1; s < recording.steps.size(); ++s) {
      const std::vector<Event>& before = recording.steps[s - 1].events;
      const std::vector<Event>& after = recording.steps[s].events;
      if (std::ranges::any_of(after, on_images)) continue;
      for (std::size_t i = 0; i < std::min(before.size(), after.size()); ++i) {
        if (before[i].call.op != after[i].call.op) break;
        std::string first = describe(before[i].call);
        std::string second = describe(after[i].call);
        if (first != second) descriptions_.insert({std::move(first), std::move(second)});
      }
    }
  }
}

bool ChangingCalls::contains(const Call& call) const {
  return !descriptions_.empty() && descriptions_.contains(describe(call));
}

}  // namespace aoe::aten
