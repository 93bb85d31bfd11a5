#include "python/bindings/graph/compiled_region.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "python/bindings/block_pool.h"
#include "python/bindings/profiler.h"
#include "python/bindings/tensors.h"

namespace aoe::python {
namespace {

/// How many of the graph's first `count` inputs are tensors, and not weights or scalars.
std::size_t tensors_among(const graph::Graph& graph, std::size_t count) {
  return std::count_if(graph.inputs.data(), graph.inputs.data() + count, [&](graph::ValueId id) {
    return graph.values[id].role == graph::Role::Tensor;
  });
}

}  // namespace

SegmentedProgram segments_of(const aten::Region& region, const plan::Plan& plan) {
  std::map<std::size_t, std::size_t> in_place;
  for (const auto& [output, input] : region.options.in_place) {
    in_place[output] = tensors_among(region.graph, input);
  }
  return cut_into_segments(plan, tensors_among(region.graph, region.graph.inputs.size()), in_place);
}

CompiledRegion::CompiledRegion(const aten::Region& region, const plan::Plan& plan,
                               runtime::Program loaded,
                               std::map<std::size_t, Allocation> allocations, int threads)
    : scalars_(region.scalars),
      program_(std::move(loaded)),
      notes_(std::exchange(program_.notes, {})),
      threading_{runtime::Pool::OpenMp, threads},
      segmented_(segments_of(region, plan)) {
  for (const graph::ValueId id : region.graph.inputs) {
    const graph::Role role = region.graph.values[id].role;
    if (role != graph::Role::Scalar) is_weight_.push_back(role == graph::Role::Constant);
  }
  const std::size_t inputs = std::ranges::count(is_weight_, false);
  for (auto& [output, allocation] : allocations) {
    allocations_.emplace(inputs + output, std::move(allocation));
  }
}

CompiledRegion::~CompiledRegion() { trim_blocks(); }

std::shared_ptr<const CompiledRegion::Prepared> CompiledRegion::prepared_for(
    const std::vector<nb::object>& weights) {
  if (weights.empty() && !prepared_.empty()) return prepared_.front();
  std::vector<std::uint64_t> stamp;
  for (const nb::object& weight : weights) append_weight_stamp(weight, stamp);
  for (const auto& known : prepared_) {
    if (known->stamp == stamp && known->owner().is(weights.front())) return known;
  }
  std::erase_if(prepared_, [&](const auto& known) {
    const nb::object owner = known->owner();
    return owner.is_none() || owner.is(weights.front());
  });

  runtime::Program whole = program_;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    // Borrowing is safe: the stamp includes the address, so a run that uses this holds the tensor.
    whole.constants[i].data = {std::shared_ptr<void>(), address_of(weights[i])};
  }
  Prepared prepared{weights.empty() ? nb::object() : nb::weakref(weights.front()),
                    std::move(stamp)};
  try {
    const nb::gil_scoped_release released;
    runtime::prepare(whole, threading_);
  } catch (const std::invalid_argument& error) {
    throw nb::index_error(error.what());
  }
  whole.steps.clear();
  whole.arena_bytes = 0;
  for (const Segment& segment : segmented_.segments) {
    prepared.programs.emplace_back(whole).steps = segment.steps;
  }
  return prepared_.emplace_back(std::make_shared<const Prepared>(std::move(prepared)));
}

void CompiledRegion::run_steps(const runtime::Program& program,
                               std::span<const runtime::Step> steps,
                               std::span<void* const> addresses) const {
  const nb::gil_scoped_release released;
  if (!runtime::run_steps(program, steps, 0, addresses, {}, scalars_, threading_))
    throw nb::index_error("index out of range in a compiled graph");
}

nb::list CompiledRegion::operator()(nb::list arguments) {
  if (arguments.size() != is_weight_.size()) throw std::logic_error("a region lacks an input");
  const std::size_t slots = segmented_.slot_bytes.size();
  std::vector<nb::object> weights;
  std::vector<nb::object> tensors(slots);
  std::vector<std::shared_ptr<char>> blocks(slots);
  std::vector<void*> addresses(slots);
  for (std::size_t i = 0; i < is_weight_.size(); ++i) {
    const std::size_t slot = i - weights.size();
    (is_weight_[i] ? weights.emplace_back() : tensors[slot]) = arguments[i];
    if (!is_weight_[i]) addresses[slot] = address_of(tensors[slot]);
  }
  arguments.clear();
  const std::shared_ptr<const Prepared> prepared = prepared_for(weights);
  const bool profiled = profiler_is_on();
  std::size_t steps_run = 0;

  for (std::size_t i = 0; i < segmented_.segments.size(); ++i) {
    for (const std::size_t slot : segmented_.segments[i].to_allocate) {
      const auto output = allocations_.find(slot);
      if (output == allocations_.end()) {
        blocks[slot] = take_block(segmented_.slot_bytes[slot]);
        addresses[slot] = blocks[slot].get();
        continue;
      }
      const auto& [type, make] = output->second;
      tensors[slot] = make.is_valid() ? make() : pooled_tensor(type);
      addresses[slot] = address_of(tensors[slot]);
    }
    const runtime::Program& program = prepared->programs[i];
    if (profiled) {
      for (const runtime::Step& step : program.steps) {
        const ProfilerEvent event(notes_.at(steps_run++).description);
        run_steps(program, {&step, 1}, addresses);
      }
    } else {
      run_steps(program, program.steps, addresses);
    }
    for (const std::size_t slot : segmented_.segments[i].to_free) {
      tensors[slot].reset();
      blocks[slot].reset();
    }
  }
  nb::list results;
  for (const auto& [slot, allocation] : allocations_) results.append(tensors[slot]);
  return results;
}

}  // namespace aoe::python
