// Calls on bfloat16 and float16 tensors. The rules know only float32: they are shown such a call in
// float32, and the buffers of what they make then get their true dtypes. So a part computes in
// float32 and rounds each result once, as PyTorch's CPU kernels do.
#pragma once

#include <optional>

#include "frontend/aten/lower.h"

namespace aoe::aten {

/// The call with float32 for each 16-bit float, or nothing if it has none.
std::optional<Call> widened(const Call& call);

/// Turns the lowering of `widened(call)` into that of `call`. The dtypes of the results are those
/// that a `traced` call has, or else PyTorch's rules give them. Refuses the call like a rule.
void narrow(Lowering& lowering, const Call& call, bool traced);

}  // namespace aoe::aten
