// The stages that compute a chain.
#pragma once

#include "compiler/cpu/map_reduce/point.h"
#include "compiler/cpu/map_reduce/schedule.h"
#include "compiler/ir/builder.h"

namespace aoe::kernels::map_reduce {

void emit_passes(ir::Builder& code, const Chain& chain, const Schedule& schedule,
                 const Arguments& arguments);

}  // namespace aoe::kernels::map_reduce
