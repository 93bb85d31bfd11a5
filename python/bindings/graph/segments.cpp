#include "python/bindings/graph/segments.h"

#include <algorithm>
#include <utility>

#include "compiler/plan/arena.h"

namespace aoe::python {
namespace {

using runtime::Place;

/// A cut must free this much, so that its cost is small beside the computation on those bytes.
constexpr std::int64_t kMinFreedBytes = std::int64_t{2} << 20;
constexpr std::int64_t kMaxSegments = 64;

struct BufferUse {
  std::int64_t begin = 0;  ///< The range of the buffer's bytes that the steps touch.
  std::int64_t end = 0;
  std::size_t first = 0;  ///< The first and last step that touch it.
  std::size_t last = 0;
  Place home;  ///< Where the buffer's byte 0 lies among the slots.
};
using BufferUses = std::map<std::pair<Place::Space, std::size_t>, BufferUse>;

bool in_slot(const Place& place) {
  return place.space != Place::Constant && place.space != Place::Nowhere;
}

BufferUses find_uses(const plan::Plan& plan, const std::vector<runtime::Step>& steps) {
  BufferUses uses;
  for (std::size_t s = 0; s < steps.size(); ++s) {
    for (std::size_t i = 0; i < steps[s].buffers.size(); ++i) {
      const Place& place = steps[s].buffers[i];
      if (!in_slot(place)) continue;
      BufferUse& use =
          uses.try_emplace({place.space, place.index}, BufferUse{place.offset, 0, s}).first->second;
      use.begin = std::min(use.begin, place.offset);
      use.end = std::max(use.end, place.offset + plan.buffer_bytes[s][i]);
      use.last = s;
    }
  }
  return uses;
}

/// The segment of each step.
std::vector<std::size_t> number_segments(const std::vector<runtime::Step>& steps,
                                         const BufferUses& uses) {
  std::vector<std::int64_t> freed(steps.size());
  std::int64_t total = 0;
  for (const auto& [buffer, use] : uses) {
    if (buffer.first != Place::Output) freed[use.last] += use.end - use.begin;
    total += use.end - use.begin;
  }
  std::vector<std::size_t> numbers(steps.size());
  std::int64_t waiting = 0;
  for (std::size_t s = 1; s < steps.size(); ++s) {
    waiting += freed[s - 1];
    const bool cut =
        !steps[s].alongside && waiting >= std::max(kMinFreedBytes, total / kMaxSegments);
    numbers[s] = numbers[s - 1] + (cut ? 1 : 0);
    if (cut) waiting = 0;
  }
  return numbers;
}

/// The buffers that live within one segment share a slot.
void pack_locals(const std::vector<BufferUse*>& locals, const std::vector<runtime::Step>& steps,
                 Segment& segment, std::vector<std::int64_t>& slot_bytes) {
  if (locals.empty()) return;
  const auto time = [&](std::size_t step) {
    while (step > 0 && steps[step].alongside) --step;
    return step;
  };
  std::vector<plan::Lifetime> lifetimes;
  lifetimes.reserve(locals.size());
  for (const BufferUse* use : locals) {
    lifetimes.push_back({use->end - use->begin, time(use->first), time(use->last)});
  }
  const std::size_t slot = slot_bytes.size();
  slot_bytes.push_back(plan::pack_arena(lifetimes));
  segment.to_allocate.push_back(slot);
  segment.to_free.push_back(slot);
  for (std::size_t i = 0; i < locals.size(); ++i) {
    locals[i]->home = {Place::Input, slot, lifetimes[i].offset - locals[i]->begin};
  }
}

std::int64_t peak_of(const SegmentedProgram& cut, std::size_t inputs) {
  std::int64_t held = 0;
  for (std::size_t slot = 0; slot < inputs; ++slot) held += cut.slot_bytes[slot];
  std::int64_t peak = held;
  for (const Segment& segment : cut.segments) {
    for (const std::size_t slot : segment.to_allocate) held += cut.slot_bytes[slot];
    peak = std::max(peak, held);
    for (const std::size_t slot : segment.to_free) held -= cut.slot_bytes[slot];
  }
  return peak;
}

}  // namespace

SegmentedProgram cut_into_segments(const plan::Plan& plan, std::size_t inputs,
                                   const std::map<std::size_t, std::size_t>& in_place) {
  std::vector<runtime::Step> steps = plan.program.steps;
  for (runtime::Step& step : steps) {
    for (Place& place : step.buffers) {
      if (place.space != Place::Output || !in_place.contains(place.index)) continue;
      place = {Place::Input, in_place.at(place.index), place.offset};
    }
  }
  BufferUses uses = find_uses(plan, steps);
  const std::vector<std::size_t> numbers = number_segments(steps, uses);
  SegmentedProgram cut{std::vector<Segment>(steps.empty() ? 0 : numbers.back() + 1),
                       std::vector<std::int64_t>(inputs + plan.outputs.size())};
  std::vector<std::vector<BufferUse*>> locals(cut.segments.size());
  for (auto& [buffer, use] : uses) {
    const auto [space, index] = buffer;
    if (space == Place::Arena && numbers[use.first] == numbers[use.last]) {
      locals[numbers[use.first]].push_back(&use);
      continue;
    }
    use.home = {Place::Input, space == Place::Output ? inputs + index : index};
    if (space == Place::Arena) {
      use.home = {Place::Input, cut.slot_bytes.size(), -use.begin};
      cut.slot_bytes.emplace_back();
    }
    cut.slot_bytes[use.home.index] = use.end + use.home.offset;
    if (space != Place::Input)
      cut.segments[numbers[use.first]].to_allocate.push_back(use.home.index);
    if (space != Place::Output) cut.segments[numbers[use.last]].to_free.push_back(use.home.index);
  }
  for (std::size_t i = 0; i < locals.size(); ++i) {
    pack_locals(locals[i], steps, cut.segments[i], cut.slot_bytes);
  }
  for (std::size_t s = 0; s < steps.size(); ++s) {
    runtime::Step& step = cut.segments[numbers[s]].steps.emplace_back(steps[s]);
    for (Place& place : step.buffers) {
      if (!in_slot(place)) continue;
      const Place& home = uses.at({place.space, place.index}).home;
      place = {Place::Input, home.index, home.offset + place.offset};
    }
  }
  cut.peak_bytes = peak_of(cut, inputs);
  return cut;
}

}  // namespace aoe::python
