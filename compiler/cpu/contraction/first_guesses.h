// Finds the schedules that the search tries first, by lowering the estimate.
#pragma once

#include <vector>

#include "compiler/cpu/contraction/schedule_space.h"

namespace aoe::compiler::cpu::contraction {

/// The first of them is the default.
std::vector<search::Tiling> first_guesses(const Algorithms& algorithms, const ScheduleSpace& space);
/// The best schedule of each further kind. The estimate compares kinds badly where the cores pass
/// data to each other, as it does not know what that costs on a machine.
std::vector<search::Tiling> later_guesses(const Algorithms& algorithms, const ScheduleSpace& space);

}  // namespace aoe::compiler::cpu::contraction
