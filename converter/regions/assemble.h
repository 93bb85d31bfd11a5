// Turns a body into instructions, and its regions into pieces with open sizes.
#pragma once

#include "converter/regions/body.h"
#include "converter/regions/split_model.h"

namespace aoe::regions {

/// Fills in the model's instructions, constants, regions and warnings.
void assemble(Body& main, Values& values, const SplitOptions& options, SplitModel& model);

}  // namespace aoe::regions
