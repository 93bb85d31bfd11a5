// Where eager PyTorch and the compiled graph spell one computation with different calls.
#pragma once

#include "frontend/aten/recording.h"

namespace aoe::aten {

/// The eager step with dropout and the gradient of hardtanh as `python/aoe/_rewrites.py` has them,
/// so that it fuses into the same subgraphs.
Step as_compiled(Step step);

}  // namespace aoe::aten
