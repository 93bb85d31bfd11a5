#include "frontend/aten/traced_graph/changing_shapes.h"

#include <algorithm>
#include <utility>

namespace aoe::aten {
namespace {

/// The spatial extents of the first operand of each convolution and pooling.
std::vector<graph::Dims> image_sizes(const std::vector<Event>& events) {
  std::vector<graph::Dims> sizes;
  for (const Event& event : events) {
    if (!works_on_images(event.call.op)) continue;
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    if (tensors.empty() || tensors[0]->shape.size() < 3) continue;
    sizes.emplace_back(tensors[0]->shape.begin() + 2, tensors[0]->shape.end());
  }
  return sizes;
}

}  // namespace

bool works_on_images(std::string_view op) {
  return op.starts_with("aten.convolution") || op.find("_pool2d") != std::string_view::npos ||
         op.find("_pool3d") != std::string_view::npos;
}

ChangingCalls::ChangingCalls(const std::vector<Recording>& recordings) {
  for (const Recording& recording : recordings) {
    // GPU kernels have no buckets.
    if (recording.context.device != "cpu") continue;
    for (std::size_t s = 1; s < recording.steps.size(); ++s) {
      const std::vector<Event>& before = recording.steps[s - 1].events;
      const std::vector<Event>& after = recording.steps[s].events;
      const std::vector<graph::Dims> sizes = image_sizes(after);
      if (!sizes.empty() && sizes == image_sizes(before)) continue;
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
