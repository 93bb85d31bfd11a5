// Calls on bfloat16 and float16 tensors. The rules handle only float32, so such a call is widened
// to float32 and lowered, and the buffers of its parts are then given their real dtypes. A part
// therefore computes in float32 and rounds each result once, as PyTorch's CPU kernels do.
#pragma once

#include <optional>

#include "frontend/aten/single_call/lower.h"

namespace aoe::aten {

/// Returns the call with float32 in place of each 16-bit float, or nothing if it has none.
std::optional<Call> widened(const Call& call);

/// Turns the lowering of `widened(call)` into that of `call`. A `traced` call already has its
/// results' dtypes; otherwise they follow from PyTorch's rules. Throws `std::invalid_argument` to
/// refuse the call.
void narrow(Lowering& lowering, const Call& call, bool traced);

}  // namespace aoe::aten
