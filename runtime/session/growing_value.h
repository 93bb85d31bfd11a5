// A tensor with room to grow along one axis, so that a decoder's step need not copy its past.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/host/value.h"

namespace aoe::runtime {

struct GrowingValue {
  host::Value value;
  /// If it is not 0, the elements are laid out as if `axis` had this size.
  std::int64_t capacity = 0;
  std::size_t axis = 0;
  bool may_grow = false;  ///< No other value uses the rows after its own.
};

/// The value with dense elements, which are copied if there were spare rows.
host::Value densified(const GrowingValue& growing);

/// The capacity of `past` if `rows` fit in it. Otherwise `rows`, or with `reserve` more than that.
std::int64_t capacity_for(const GrowingValue& past, std::size_t axis, std::int64_t rows,
                          bool reserve);
/// Returns `past` with `rows` along `axis`, of which the new ones are not initialised. It takes
/// over the memory of `past` if that has the capacity, and otherwise copies.
GrowingValue grown(GrowingValue& past, std::size_t axis, std::int64_t rows, std::int64_t capacity);

}  // namespace aoe::runtime
