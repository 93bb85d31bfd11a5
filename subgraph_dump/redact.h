// Removes from a recorded step every argument that could be the user's data.
#pragma once

#include "frontend/aten/recording.h"

namespace aoe::dump {

/// Keeps the numbers and strings that select a kernel, in training or in a converted model. Any
/// other number is replaced by a valid placeholder, and any other string becomes empty.
aten::Step redacted(aten::Step step);

}  // namespace aoe::dump
