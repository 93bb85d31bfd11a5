// Copies elements of any type, by strides or by lists of indices.
#pragma once

#include "runtime/host/implementation.h"

namespace aoe::host {

/// A tensor within another, in elements. A stride may be zero or negative.
struct View {
  /// The whole of a row-major tensor.
  explicit View(const Dims& sizes);
  View(Dims sizes, Dims steps) : shape(std::move(sizes)), strides(std::move(steps)) {}

  /// Keeps `count` elements of an axis.
  void narrow(std::size_t axis, int64_t start, int64_t count, int64_t step = 1) {
    offset += start * strides[axis];
    shape[axis] = count;
    strides[axis] *= step;
  }

  Dims shape;
  Dims strides;
  int64_t offset = 0;
};

/// The elements of a view of `x`, in `shape`, or in the view's own. Shares them if they are dense.
Value read_view(const Value& x, const View& view, runtime::Threading threading,
                std::optional<Dims> shape = {});
/// Copies all of `x` into a view of `y`, which has as many elements.
void write_view(const Value& x, const Value& y, const View& view, runtime::Threading threading);
/// A copy that the caller may change.
Value clone(const Value& x, runtime::Threading threading);

Value transposed(const Value& x, const Dims& order, runtime::Threading threading);
Value concatenated(std::span<const Value* const> parts, int64_t axis, runtime::Threading threading);
std::vector<Value> split_along(const Value& x, int64_t axis, const Dims& sizes,
                               runtime::Threading threading);

/// Takes the slices at these indices, which must be in range. `x` is seen as the three sizes of
/// `around`, and the result has `shape`.
Value take(const Value& x, const AroundAxis& around, std::span<const int64_t> indices, Dims shape,
           runtime::Threading threading);
Value take(const Value& x, int64_t axis, std::span<const int64_t> indices,
           runtime::Threading threading);

/// The row-major positions that `GatherElements` reads and `ScatterElements` writes.
Dims element_positions(const Dims& shape, const Value& indices, int64_t axis);
/// The same for `GatherND` and `ScatterND`, counted in slices.
Dims slice_positions(const Dims& shape, const Value& indices, int64_t batch_axes);

}  // namespace aoe::host
