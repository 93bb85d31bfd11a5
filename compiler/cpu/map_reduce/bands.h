// The stages for a chain that works down the columns of a matrix, as a channels-last norm does.
//
// A sweep down a few columns touches a little of every page. Here a task instead crosses the whole
// width in bands of a few rows, so memory streams, and each column's factors and sums wait in L1.
#pragma once

#include "compiler/cpu/map_reduce/point.h"
#include "compiler/cpu/map_reduce/schedule.h"
#include "compiler/ir/builder.h"

namespace aoe::kernels::map_reduce {

void emit_bands(ir::Builder& code, const Chain& chain, const Schedule& schedule,
                const Arguments& arguments);

}  // namespace aoe::kernels::map_reduce
