#include "runtime/session/growing_value.h"

#include <cstring>
#include <utility>

#include "runtime/memory.h"

namespace aoe::runtime {
namespace {

/// A copy that is laid out for `capacity` rows along `axis`.
host::Value with_capacity(const GrowingValue& from, std::size_t axis, std::int64_t capacity) {
  const graph::Dims& shape = from.value.shape;
  graph::Dims larger = shape;
  larger[axis] = capacity;
  host::Value copy = host::allocate(from.value.type, std::move(larger));
  copy.shape = shape;
  if (copy.elements() == 0) return copy;
  std::int64_t runs = 1;
  for (std::size_t outer = 0; outer < axis; ++outer) runs *= shape[outer];
  const std::int64_t run_bytes = copy.bytes() / runs;
  const std::int64_t row_bytes = run_bytes / shape[axis];
  const std::int64_t from_bytes = from.capacity > 0 ? from.capacity * row_bytes : run_bytes;
  for (std::int64_t run = 0; run < runs; ++run) {
    std::memcpy(copy.data.get() + run * capacity * row_bytes,
                from.value.data.get() + run * from_bytes, run_bytes);
  }
  return copy;
}

}  // namespace

host::Value densified(const GrowingValue& growing) {
  if (growing.capacity == 0) return growing.value;
  const std::int64_t rows = growing.value.shape[growing.axis];
  return rows == growing.capacity ? growing.value : with_capacity(growing, growing.axis, rows);
}

std::int64_t capacity_for(const GrowingValue& past, std::size_t axis, std::int64_t rows,
                          bool reserve) {
  // An odd multiple of this keeps the heads' rows from all falling into the same cache sets.
  constexpr std::int64_t kRowsInBlock = 8;
  if (past.may_grow && past.axis == axis && past.capacity >= rows) return past.capacity;
  return reserve ? round_up(rows + rows / 2 + 32, 2 * kRowsInBlock) + kRowsInBlock : rows;
}

GrowingValue grown(GrowingValue& past, std::size_t axis, std::int64_t rows, std::int64_t capacity) {
  if (past.capacity > 0 && past.axis != axis) past = {densified(past)};
  GrowingValue result = past;
  if (!std::exchange(past.may_grow, false) || past.capacity != capacity)
    result = {with_capacity(past, axis, capacity), capacity, axis, true};
  result.value.shape[axis] = rows;
  return result;
}

}  // namespace aoe::runtime
