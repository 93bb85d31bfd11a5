// Resize and Upsample, one axis after the other.
#include <algorithm>
#include <cmath>

#include "frontend/onnx/ops/resize_plan.h"
#include "runtime/host/movement/copies.h"

namespace aoe::host {
namespace {

/// Each result of a line is a weighted sum of single elements.
template <class T>
void filter_elements(const T* in, T* out, const int64_t* indices, const T* weights, int64_t taps,
                     int64_t outputs, int64_t first, int64_t end) {
  if (taps == 2) {
    for (int64_t i = first; i < end; ++i)
      out[i] = in[indices[i]] * weights[i] + in[indices[outputs + i]] * weights[outputs + i];
    return;
  }
  for (int64_t i = first; i < end; ++i) {
    T sum = 0;
    for (int64_t at = i; at < taps * outputs; at += outputs) sum += in[indices[at]] * weights[at];
    out[i] = sum;
  }
}

/// Each result is a row, and a weighted sum of rows. The number of taps is even.
template <class T>
void filter_rows(const T* in, T* out, const int64_t* indices, const T* weights, int64_t taps,
                 int64_t outputs, int64_t first, int64_t end, int64_t width) {
  for (int64_t i = first; i < end; ++i) {
    T* y = out + i * width;
    for (int64_t at = i; at < taps * outputs; at += 2 * outputs) {
      const T* a = in + indices[at] * width;
      const T* b = in + indices[at + outputs] * width;
      const T u = weights[at];
      const T v = weights[at + outputs];
      if (at == i) {  // NOLINT(bugprone-branch-clone): it does not look into OpenMP's loops.
#pragma omp simd
        for (int64_t k = 0; k < width; ++k) y[k] = a[k] * u + b[k] * v;
      } else {
#pragma omp simd
        for (int64_t k = 0; k < width; ++k) y[k] += a[k] * u + b[k] * v;
      }
    }
  }
}

template <class T>
Value filtered(const Value& x, int64_t axis, int64_t outputs, const onnx::ResizeTable& table,
               runtime::Threading threading) {
  const AroundAxis around(x.shape, axis);
  Dims shape = x.shape;
  shape[axis] = outputs;
  Value y = allocate(x.type, std::move(shape));
  const std::vector<T> weights(table.weights.begin(), table.weights.end());
  const auto filter_some = [&](int64_t at, int64_t end) {
    for (int64_t outer = at / outputs; outer * outputs < end; ++outer) {
      const T* in = x.as<T>().data() + outer * around.size * around.inner;
      T* out = y.as<T>().data() + outer * outputs * around.inner;
      const int64_t first = std::max<int64_t>(at - outer * outputs, 0);
      const int64_t last = std::min(end - outer * outputs, outputs);
      const int64_t* indices = table.indices.data();
      if (around.inner == 1) {
        filter_elements(in, out, indices, weights.data(), table.taps, outputs, first, last);
      } else {
        filter_rows(in, out, indices, weights.data(), table.taps, outputs, first, last,
                    around.inner);
      }
    }
  };
  parallel_for(threading, around.outer * outputs, table.taps * around.inner, filter_some);
  return y;
}

/// A pass along the last axis is the slowest, so it comes when the tensor is smallest: after the
/// outer axes have shrunk, and before they grow.
Dims pass_order(const std::vector<onnx::ResizedAxis>& axes) {
  Dims shrinking;
  Dims growing;
  for (int64_t axis = 0; const onnx::ResizedAxis& s : axes) {
    if (s.changes()) (s.output < s.input ? shrinking : growing).push_back(axis);
    ++axis;
  }
  shrinking.insert(shrinking.end(), growing.rbegin(), growing.rend());
  return shrinking;
}

void fill_outside(const Value& y, int64_t axis, const std::vector<double>& inside,
                  const Value& value) {
  for (int64_t i = 0; i < std::ssize(inside); ++i) {
    if (inside[i] != 0) continue;
    View slice(y.shape);
    slice.narrow(axis, i, 1);
    write_view(filled(value, slice.shape), y, slice, {});
  }
}

/// Rounds and clamps, as the rule does for bytes.
Value nearest_bytes(const Value& floats, ElementType type) {
  const float least = type == kInt8 ? -128 : 0;
  for (float& x : floats.as<float>()) x = std::clamp(std::rint(x), least, least + 255);
  return cast(floats, type);
}

Value resized(const Value& x, const onnx::ResizePlan& plan,
              const std::vector<onnx::ResizedAxis>& axes, runtime::Threading threading) {
  Dims shape;
  for (const onnx::ResizedAxis& s : axes) shape.push_back(s.output);
  check_shape(shape);
  const Dims order = pass_order(axes);
  if (order.empty() || product(shape) == 0) return with_shape(x, std::move(shape));
  const bool bytes = x.type == kInt8 || x.type == kUint8;
  const ElementType real = bytes || computing_type(x.type) == kFloat ? kFloat : kDouble;
  Value y = plan.is_nearest() ? x : cast(x, real, threading);
  const auto filter = real == kFloat ? filtered<float> : filtered<double>;
  for (const int64_t axis : order) {
    const onnx::ResizeTable table = plan.table(axes[axis]);
    y = plan.is_nearest() ? take(y, axis, table.indices, threading)
                          : filter(y, axis, shape[axis], table, threading);
  }
  if (plan.crops()) {
    y = clone(y, threading);
    const Value value = real_tensor({plan.outside()}, {}, y.type);
    for (const int64_t axis : order) fill_outside(y, axis, plan.inside(axes[axis]), value);
  }
  return bytes && y.type != x.type ? nearest_bytes(y, x.type) : cast(y, x.type, threading);
}

template <bool kUpsample>
Compute resize(Node& node) {
  const bool legacy = kUpsample || node.opset < 11;
  const std::vector<double> fixed = node.opset < 9 ? node.reals("scales") : std::vector<double>{};
  return [=, plan = onnx::ResizePlan(node, legacy)](const Call& call) {
    const auto given = [&](std::size_t i) { return call.has(i) && call.input(i).elements() > 0; };
    onnx::ResizeOperands operands{.scales = fixed};
    if (given(1)) (legacy ? operands.scales : operands.roi) = call.reals(1);
    if (given(2)) operands.scales = call.reals(2);
    if (given(3)) operands.sizes = call.integers(3);
    const Value& x = call.input(0);
    call.output(resized(x, plan, plan.axes(x.shape, operands), call.threading));
  };
}

}  // namespace

void add_resize_operators(Implementations& table) {
  table["Resize"] = resize<false>;
  table["Upsample"] = resize<true>;
}

}  // namespace aoe::host
