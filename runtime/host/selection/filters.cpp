// Operators that keep some elements: NonZero, Compress and Unique.
#include <algorithm>
#include <numeric>

#include "runtime/host/movement/copies.h"
#include "runtime/host/selection/order.h"

namespace aoe::host {
namespace {

/// The row-major positions of the elements that are not zero, as a vector.
Value true_positions(const Value& x) {
  const Value truths = cast(x, kBool);
  const std::uint8_t* in = truths.as<std::uint8_t>().data();
  const int64_t size = x.elements();
  int64_t count = 0;
  for (int64_t first = 0; first < size; first += 240) {
    std::uint8_t some = 0;
    const int64_t end = std::min(size, first + 240);
#pragma omp simd reduction(+ : some)
    for (int64_t i = first; i < end; ++i) some += in[i] != 0 ? 1 : 0;
    count += some;
  }
  Value positions = allocate(kInt64, {count});
  int64_t* out = positions.as<int64_t>().data();
  for (int64_t i = 0, found = 0; found < count; ++i) {
    out[found] = i;
    found += in[i] != 0 ? 1 : 0;
  }
  return positions;
}

void non_zero(const Call& call) {
  const Dims& shape = call.input(0).shape;
  const Value positions = true_positions(call.input(0));
  const int64_t count = positions.shape[0];
  if (shape.size() == 1) return call.output(with_shape(positions, {1, count}));
  Value y = allocate(kInt64, {std::ssize(shape), count});
  int64_t* out = y.as<int64_t>().data();
  for (int64_t i = 0; int64_t rest : positions.as<int64_t>()) {
    for (int64_t axis = std::ssize(shape); axis-- > 0; rest /= shape[axis])
      out[axis * count + i] = rest % shape[axis];
    ++i;
  }
  call.output(std::move(y));
}

/// The input and its axis. Without an axis, the input is flattened.
auto slices_reader(Node& node) {
  return [flat = !node.has("axis"), axis = node.integer("axis", 0)](const Value& x) {
    return flat ? std::pair(with_shape(x, {x.elements()}), int64_t{0})
                : std::pair(x, wrap_axis(axis, x.shape.size()));
  };
}

Compute compress(Node& node) {
  return [slices = slices_reader(node)](const Call& call) {
    const auto [x, axis] = slices(call.input(0));
    const Value positions = true_positions(call.input(1));
    const std::span kept = positions.as<int64_t>();
    if (!kept.empty()) wrap_index(kept.back(), x.shape[axis]);
    call.output(take(x, axis, kept, call.threading));
  };
}

/// For each slice, the index of the first that equals it; and those first ones in ascending order.
std::pair<Dims, Dims> first_equals(const Value& x, int64_t axis) {
  const AroundAxis around(x.shape, axis);
  const Value keys = transposed(
      with_shape(order_keys(x), {around.outer, around.size, around.inner}), {1, 0, 2}, {});
  const int64_t width = around.outer * around.inner;
  const std::uint64_t* all = keys.as<std::uint64_t>().data();
  const auto less = [=](int64_t a, int64_t b) {
    return std::lexicographical_compare(all + a * width, all + (a + 1) * width, all + b * width,
                                        all + (b + 1) * width);
  };
  Dims order = axis_range(0, around.size);
  std::ranges::stable_sort(order, less);
  Dims equals(around.size);
  Dims firsts;
  for (const int64_t index : order) {
    if (firsts.empty() || less(firsts.back(), index)) firsts.push_back(index);
    equals[index] = firsts.back();
  }
  return {std::move(equals), std::move(firsts)};
}

Compute unique(Node& node) {
  return [slices = slices_reader(node), sorted = node.flag("sorted", true)](const Call& call) {
    const auto [x, axis] = slices(call.input(0));
    auto [inverse, firsts] = first_equals(x, axis);
    if (!sorted) std::ranges::sort(firsts);
    Dims places(inverse.size());
    for (int64_t i = 0; i < std::ssize(firsts); ++i) places[firsts[i]] = i;
    Dims counts(firsts.size());
    for (int64_t& index : inverse) ++counts[index = places[index]];
    call.output(take(x, axis, firsts, call.threading));
    call.output(integer_tensor(firsts), 1);
    call.output(integer_tensor(inverse), 2);
    call.output(integer_tensor(counts), 3);
  };
}

}  // namespace

void add_filter_operators(Implementations& table) {
  table["Compress"] = compress;
  table["NonZero"] = plain<non_zero>;
  table["Unique"] = unique;
}

}  // namespace aoe::host
