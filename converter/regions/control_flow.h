// Infers the shapes in and after If and Loop.
#pragma once

#include "converter/regions/inference.h"

namespace aoe::regions {

/// A branch whose condition is a constant is inlined.
void add_branch(NodeDef node, Inference& outer);
void add_loop(NodeDef node, Inference& outer);

}  // namespace aoe::regions
