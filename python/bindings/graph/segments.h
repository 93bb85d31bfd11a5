// Cuts a program into segments, between which memory is freed and allocated. A backward pass can
// then put its gradients in the memory of activations that it has finished with, like eager mode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "compiler/plan/plan.h"

namespace aoe::python {

/// Steps that run without allocating. Each of their buffers is a constant or lies in a slot, which
/// is a block of memory that the steps address as one of their `Input`s.
struct Segment {
  std::vector<runtime::Step> steps;
  std::vector<std::size_t> to_allocate;  ///< The slots to allocate before the steps.
  std::vector<std::size_t> to_free;      ///< The slots to free after them.
};

struct SegmentedProgram {
  std::vector<Segment> segments;
  /// The size of each slot: the program's inputs, then its outputs, then its temporaries.
  std::vector<std::int64_t> slot_bytes;
  /// The most that the slots hold at once.
  std::int64_t peak_bytes = 0;
};

/// `in_place` maps each output that overwrites an input to that input.
SegmentedProgram cut_into_segments(const plan::Plan& plan, std::size_t inputs,
                                   const std::map<std::size_t, std::size_t>& in_place);

}  // namespace aoe::python
