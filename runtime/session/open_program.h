// Runs a region's kernels at the sizes of one call.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/om/interpreted.h"

namespace aoe::runtime {

/// Evaluates the extents, lays out the arena, and runs the prepared `program`. That planning takes
/// microseconds, so no plan is kept. Returns false if a kernel met an index out of range.
[[nodiscard]] bool run_at(const Program& program, const om::RegionSizes& sizes,
                          std::span<const std::int64_t> symbols, std::span<void* const> inputs,
                          std::span<void* const> outputs, Threading threading);

}  // namespace aoe::runtime
