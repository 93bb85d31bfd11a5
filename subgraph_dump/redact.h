// Taking out of a recorded step every argument that could be the user's data.
#pragma once

#include "frontend/aten/recording.h"

namespace aoe::dump {

/// Keeps the numbers and words that select a kernel, in training or in a converted model. Any other
/// number becomes a placeholder that is valid in its place, and any other text becomes empty.
aten::Step redacted(aten::Step step);

}  // namespace aoe::dump
