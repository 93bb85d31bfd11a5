// Unsigned keys that sort as the numbers that they stand for.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

#include "runtime/host/value.h"

namespace aoe::host {

/// NaN is the greatest, and the two zeros are equal.
template <class Key, class Real>
Key order_key(Real x) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const auto bits = std::bit_cast<Key>(x + 0);
  return std::isnan(x) ? ~Key{0} : bits ^ ((bits & kSign) != 0 ? ~Key{0} : kSign);
}

/// A uint64 tensor of the keys of any tensor's elements.
Value order_keys(const Value& x);

/// An entry has a float32's key in its upper half, and an index below 2^32 in its lower half.
inline std::uint64_t order_entry(std::uint32_t key, std::int64_t index) {
  return std::uint64_t{key} << 32 | static_cast<std::uint64_t>(index);
}

/// Sorts entries that are in the order of their indices.
void sort_entries(std::span<std::uint64_t> entries);

}  // namespace aoe::host
