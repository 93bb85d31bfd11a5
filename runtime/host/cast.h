// Converts a tensor's elements to another type.
#pragma once

#include "runtime/host/small_floats.h"
#include "runtime/threads.h"

namespace aoe::host {

/// Integers wrap, and floats are truncated to integers. The result shares `x`'s elements if the
/// type is the same.
Value cast(const Value& x, ElementType to, runtime::Threading threading = {},
           Rounding rounding = {});

/// `x` in its `computing_type`.
inline Value widen(const Value& x, runtime::Threading threading = {}) {
  return cast(x, computing_type(x.type), threading);
}

}  // namespace aoe::host
