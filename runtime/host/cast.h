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

/// The same without copying a `Value` that already has that type. `x` must outlive it.
class Widened {
 public:
  Widened(const Value& x, runtime::Threading threading)
      : given_(x), wide_(computing_type(x.type) == x.type ? Value{} : widen(x, threading)) {}

  const Value& operator*() const { return wide_.type != 0 ? wide_ : given_; }
  const Value* operator->() const { return &**this; }

 private:
  const Value& given_;
  Value wide_;
};

}  // namespace aoe::host
