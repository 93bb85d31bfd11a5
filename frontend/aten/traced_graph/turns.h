// Orders a graph's calls so that control passes between AOE and PyTorch as seldom as possible.
#pragma once

#include <cstddef>
#include <vector>

#include "frontend/aten/traced_graph/bound_call.h"

namespace aoe::aten {

/// Returns the calls of each turn, in order. The even turns are PyTorch's, and may be empty.
/// PyTorch's calls keep their relative order, because they may draw random numbers or print.
std::vector<std::vector<std::size_t>> assign_turns(const BoundGraph& bound_graph);

}  // namespace aoe::aten
