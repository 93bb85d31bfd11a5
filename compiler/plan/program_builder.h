// Turns the pieces of an optimised graph into the steps of a program, and assigns their buffers.
#pragma once

#include <cstddef>
#include <span>

#include "compiler/plan/plan.h"

namespace aoe::plan {

/// `kernels` has each piece's index into `entries`. With the choice "overlap", consecutive steps
/// that do not depend on each other may run concurrently.
runtime::Program build_program(const graph::Optimized& optimized,
                               const graph::OptimizeOptions& options,
                               std::span<const std::size_t> kernels,
                               std::span<const PlannedKernel> entries);

}  // namespace aoe::plan
