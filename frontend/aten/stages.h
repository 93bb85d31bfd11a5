// Orders a graph's calls so that AOE and the framework take turns as seldom as they can.
#pragma once

#include <cstddef>
#include <vector>

#include "frontend/aten/binding.h"

namespace aoe::aten {

/// The calls of each turn, in their order. The even turns are the framework's, and may be empty.
/// Its calls keep their order among themselves, as they may draw random numbers or print.
std::vector<std::vector<std::size_t>> take_turns(const Bindings& bindings);

}  // namespace aoe::aten
