// The callable that runs one region of a compiled graph on PyTorch's tensors.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "frontend/aten/traced_graph/partition.h"
#include "python/bindings/graph/segments.h"

namespace aoe::python {

/// Any number of threads may call it. It holds the GIL only between segments.
class CompiledRegion {
 public:
  /// How to allocate one of the region's outputs.
  struct Allocation {
    graph::TensorType type;
    /// A function that allocates the tensor. If null, the tensor comes from the block pool.
    nanobind::object make;
  };

  /// `allocations` has an entry for each output that is not updated in place, by its position.
  CompiledRegion(const aten::Region& region, const plan::Plan& plan, runtime::Program loaded,
                 std::map<std::size_t, Allocation> allocations, int threads);
  CompiledRegion(const CompiledRegion&) = delete;
  CompiledRegion& operator=(const CompiledRegion&) = delete;
  ~CompiledRegion();

  /// Takes the region's inputs, which must have their planned types, out of `arguments`, so that
  /// each can be freed once it has been read. Returns the outputs that have an allocation.
  nanobind::list operator()(nanobind::list arguments);

 private:
  /// The segments' programs for one set of weights.
  struct Prepared {
    nanobind::object owner;  ///< A weak reference to the first weight.
    std::vector<std::uint64_t> stamp;
    std::vector<runtime::Program> programs;
  };

  std::shared_ptr<const Prepared> prepared_for(const std::vector<nanobind::object>& weights);
  void run_steps(const runtime::Program& program, std::span<const runtime::Step> steps,
                 std::span<void* const> addresses) const;

  std::vector<bool> is_weight_;  ///< For each argument.
  std::vector<float> scalars_;
  runtime::Program program_;
  std::vector<runtime::StepNote> notes_;  ///< Kept apart, as each segment copies the program.
  runtime::Threading threading_;
  std::map<std::size_t, Allocation> allocations_;  ///< By slot.
  SegmentedProgram segmented_;
  /// Modules of one class share a compiled graph, so one region may see several sets of weights.
  std::vector<std::shared_ptr<const Prepared>> prepared_;
};

/// The segments that a `CompiledRegion` runs for this plan.
SegmentedProgram segments_of(const aten::Region& region, const plan::Plan& plan);

}  // namespace aoe::python
