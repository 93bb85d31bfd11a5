// Whether the programs of an .om file stay within their memory.
#pragma once

#include "runtime/om/contents.h"

namespace aoe::runtime::om {

/// Throws `std::invalid_argument`, with the cause only, unless every index is in range and every
/// buffer of every step lies within memory that the step may use in that way.
void check(const Contents& contents);

}  // namespace aoe::runtime::om
