// The stages for a chain that reduces the columns of a matrix, as a channels-last batch norm does.
//
// Going down a few columns at a time would touch a little of every page. Instead, a task crosses
// the whole width in bands of a few rows. Memory is then read in order, and each column's factors
// and sums stay in L1.
#pragma once

#include "compiler/cpu/map_reduce/cursor.h"
#include "compiler/cpu/map_reduce/schedule.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::map_reduce {

void emit_bands(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                const TaskRule& rule, const Arguments& arguments);

}  // namespace aoe::compiler::cpu::map_reduce
