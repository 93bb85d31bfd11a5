// Cuts a program where memory comes free, so that a backward pass makes its gradients in the place
// of the activations that it has finished with, as eager PyTorch does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "compiler/plan/plan.h"

namespace aoe::python {

/// Steps that run in one go. Each of their buffers is a constant, or lies in a slot, and then has
/// the space `Input`.
struct Segment {
  std::vector<runtime::Step> steps;
  std::vector<std::size_t> born;  ///< The slots to allocate first.
  std::vector<std::size_t> dead;  ///< Those to let go afterwards.
};

struct Segmented {
  std::vector<Segment> segments;
  /// The program's inputs, then its outputs, then memory that only it uses.
  std::vector<std::int64_t> slot_bytes;
  /// The most that the slots hold at once.
  std::int64_t peak_bytes = 0;
};

/// `in_place` gives, for an output that has no memory of its own, the program's input that it is.
Segmented cut_into_segments(const plan::Plan& plan, std::size_t inputs,
                            const std::map<std::size_t, std::size_t>& in_place);

}  // namespace aoe::python
