#include "runtime/session/open_program.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "runtime/memory.h"

namespace aoe::runtime {

bool run_at(const Program& program, const om::RegionSizes& sizes,
            std::span<const std::int64_t> symbols, std::span<void* const> inputs,
            std::span<void* const> outputs, Threading threading) {
  const graph::Dims values = graph::evaluate_all(sizes.extents, symbols);
  graph::Dims starts(sizes.blocks.size());
  graph::Dims ends(sizes.blocks.size());
  std::int64_t arena_bytes = 0;
  for (std::size_t b = 0; b < sizes.blocks.size(); ++b) {
    const std::int64_t bytes = values[sizes.blocks[b].bytes];
    if (bytes < 0 || bytes > 8 * graph::kMaxElements)
      throw std::invalid_argument("at these sizes, a tensor would have more than 2^40 elements");
    for (const std::size_t other : sizes.blocks[b].below)
      starts[b] = std::max(starts[b], ends[other]);
    ends[b] = starts[b] + round_up(bytes, kScratchAlignment);
    arena_bytes = std::max(arena_bytes, ends[b]);
  }
  std::vector<float> scalars;
  for (const auto& [size, reciprocal] : sizes.scalars) {
    const auto number = static_cast<double>(values[size]);
    scalars.push_back(static_cast<float>(reciprocal ? 1 / number : number));
  }

  // The steps keep their memory from run to run.
  static thread_local std::vector<Step> steps;
  steps.resize(std::max(steps.size(), program.steps.size()));
  const std::size_t count = program.steps.size();
  for (std::size_t i = 0; i < count; ++i) {
    const om::RegionSizes::OpenStep& open = sizes.steps[i];
    Step& step = steps[i] = program.steps[i];
    if (values[open.written] == 0) step.buffers.clear();
    for (const std::size_t size : open.sizes) step.sizes.push_back(values[size]);
    for (std::size_t b = 0; b < step.buffers.size(); ++b) {
      Place& place = step.buffers[b];
      place.offset =
          values[open.offsets[b]] + (place.space == Place::Arena ? starts[place.index] : 0);
    }
  }
  return run_steps(program, std::span(steps).first(count), arena_bytes, inputs, outputs, scalars,
                   threading);
}

}  // namespace aoe::runtime
