// The stages that compute a chain tile by tile. `bands.h` has the alternative.
#pragma once

#include "compiler/cpu/map_reduce/cursor.h"
#include "compiler/cpu/map_reduce/schedule.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::map_reduce {

void emit_passes(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                 const TaskRule& rule, const Arguments& arguments);

}  // namespace aoe::compiler::cpu::map_reduce
