#include "runtime/host/movement/copies.h"

#include <algorithm>
#include <cstring>

#include "runtime/host/strided_loop.h"

namespace aoe::host {
namespace {

/// The first operand is the source, and the second the target.
using CopyLoop = StridedLoop<2>;

template <class T>
void copy_rows(const CopyLoop& loop, const T* from, T* to, int64_t first, int64_t end) {
  const auto [read_step, write_step] = loop.steps();
  const int64_t in_step = read_step;
  const int64_t out_step = write_step;
  loop.walk(first, end, [=](int64_t, const CopyLoop::Offsets& at, int64_t count) {
    const T* in = from + at[0];
    T* out = to + at[1];
    if (in_step == 1 && out_step == 1 && count > 4) {
      std::memcpy(out, in, count * sizeof(T));
    } else if (in_step == 0 && out_step == 1) {
      const T value = *in;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = value;
    } else {
      for (int64_t i = 0; i < count; ++i) out[i * out_step] = in[i * in_step];
    }
  });
}

/// Sets `to[r * to_stride + c]` to `from[c * from_stride + r]`.
template <class T>
void transpose_block(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                     int64_t columns) {
  int64_t c = 0;
  if constexpr (sizeof(T) == 4) {
    using Four [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = std::uint32_t;
    for (; rows % 4 == 0 && c + 4 <= columns; c += 4) {
      for (int64_t r = 0; r < rows; r += 4) {
        const auto in = [&](int64_t k) {
          return *reinterpret_cast<const Four*>(from + (c + k) * from_stride + r);
        };
        const Four a = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
        const Four b = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
        const Four d = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
        const Four e = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
        T* out = to + r * to_stride + c;
        *reinterpret_cast<Four*>(out) = __builtin_shufflevector(a, d, 0, 1, 4, 5);
        *reinterpret_cast<Four*>(out + to_stride) = __builtin_shufflevector(a, d, 2, 3, 6, 7);
        *reinterpret_cast<Four*>(out + 2 * to_stride) = __builtin_shufflevector(b, e, 0, 1, 4, 5);
        *reinterpret_cast<Four*>(out + 3 * to_stride) = __builtin_shufflevector(b, e, 2, 3, 6, 7);
      }
    }
  }
  for (; c < columns; ++c) {
    for (int64_t r = 0; r < rows; ++r) to[r * to_stride + c] = from[c * from_stride + r];
  }
}

/// For a source that is dense along the axis `across`, and a target that is dense along axis 0. It
/// copies a few rows at a time, so that it uses all of each cache line that it reads.
template <class T>
void copy_across(const CopyLoop& loop, std::size_t across, const T* from, T* to, int64_t count,
                 runtime::Threading threading) {
  const CopyLoop::Axis& columns = loop.axes[0];
  const CopyLoop::Axis& rows = loop.axes[across];
  const int64_t block = columns.size < 16 ? 64 : 8;
  const int64_t blocks = (rows.size + block - 1) / block;
  const auto copy_blocks = [&](int64_t first, int64_t end) {
    for (int64_t item = first; item < end; ++item) {
      const int64_t row = item % blocks * block;
      const T* in = from + row;
      T* out = to + row * rows.strides[1];
      int64_t rest = item / blocks;
      for (std::size_t axis = 1; rest > 0; ++axis) {
        if (axis == across) continue;
        const auto& [size, strides] = loop.axes[axis];
        in += rest % size * strides[0];
        out += rest % size * strides[1];
        rest /= size;
      }
      transpose_block(in, columns.strides[0], out, rows.strides[1],
                      std::min(block, rows.size - row), columns.size);
    }
  };
  parallel_for(threading, count / rows.size / columns.size * blocks, block * columns.size,
               copy_blocks);
}

void run_copy(const CopyLoop& loop, const char* from, char* to, int64_t count, int64_t bytes,
              runtime::Threading threading) {
  std::size_t across = 0;
  for (std::size_t axis = 1; axis < loop.rank; ++axis) {
    if (loop.axes[axis].strides[0] == 1 && loop.steps()[0] > 1 && loop.steps()[1] == 1)
      across = axis;
  }
  with_width(bytes, [&]<class T>(T) {
    const auto* in = reinterpret_cast<const T*>(from);
    auto* out = reinterpret_cast<T*>(to);
    if (across != 0) return copy_across(loop, across, in, out, count, threading);
    parallel_for(threading, count, 1,
                 [&](int64_t first, int64_t end) { copy_rows(loop, in, out, first, end); });
  });
}

CopyLoop copy_loop(const View& view, bool writes) {
  CopyLoop loop;
  int64_t dense = 1;
  for (std::size_t axis = view.shape.size(); axis-- > 0; dense *= view.shape[axis]) {
    const int64_t stride = view.strides[axis];
    loop.add_outer(view.shape[axis], {writes ? dense : stride, writes ? stride : dense});
  }
  return loop;
}

template <int64_t kBytes>
void take_slices(const char* from, const int64_t* indices, char* to, int64_t count, int64_t bytes) {
  if constexpr (kBytes > 0) bytes = kBytes;
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * bytes, from + indices[i] * bytes, bytes);
}

auto slice_taker(int64_t bytes) {
  if (bytes == 1) return take_slices<1>;
  if (bytes == 4) return take_slices<4>;
  if (bytes == 8) return take_slices<8>;
  return bytes == 16 ? take_slices<16> : take_slices<0>;
}

}  // namespace

View::View(const Dims& sizes) : shape(sizes), strides(sizes.size()) {
  int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
}

Value read_view(const Value& x, const View& view, runtime::Threading threading,
                std::optional<Dims> shape) {
  if (!shape) shape = view.shape;
  check_shape(*shape);
  const int64_t count = product(*shape);
  if (count == 0) return with_shape(x, *std::move(shape));
  const int64_t bytes = element_bytes(x.type);
  char* from = x.data.get() + view.offset * bytes;
  const CopyLoop loop = copy_loop(view, false);
  const bool dense = loop.rank == 0 || (loop.rank == 1 && loop.steps()[0] == 1);
  // A small part must not keep a large tensor alive.
  if (dense && (count * 8 >= x.elements() || x.elements() <= 4096))
    return {x.type, *std::move(shape), {x.data, from}};
  Value y = allocate(x.type, *std::move(shape));
  run_copy(loop, from, y.data.get(), count, bytes, threading);
  return y;
}

void write_view(const Value& x, const Value& y, const View& view, runtime::Threading threading) {
  const int64_t count = x.elements();
  if (count == 0) return;
  const int64_t bytes = element_bytes(x.type);
  run_copy(copy_loop(view, true), x.data.get(), y.data.get() + view.offset * bytes, count, bytes,
           threading);
}

Value clone(const Value& x, runtime::Threading threading) {
  Value y = allocate(x.type, x.shape);
  write_view(x, y, View({x.elements()}), threading);
  return y;
}

Value transposed(const Value& x, const Dims& order, runtime::Threading threading) {
  const View whole(x.shape);
  View view = whole;
  require(order.size() == x.shape.size(), "its perm must list each axis once");
  unsigned seen = 0;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    const int64_t from = wrap_axis(order[axis], order.size());
    seen |= 1U << from;
    view.shape[axis] = whole.shape[from];
    view.strides[axis] = whole.strides[from];
  }
  require(seen + 1 == 1U << order.size(), "its perm must list each axis once");
  return read_view(x, view, threading);
}

Value concatenated(std::span<const Value* const> parts, int64_t axis,
                   runtime::Threading threading) {
  // As in the rule, an empty part need not have the others' shape.
  const auto is_full = [](const Value* part) { return part->elements() > 0; };
  const auto full = std::ranges::find_if(parts, is_full);
  const Value& model = full != parts.end() ? **full : *parts.front();
  axis = wrap_axis(axis, model.shape.size());
  Dims shape = model.shape;
  int64_t total = 0;
  for (const Value* part : parts) {
    if (part->type != model.type)
      refuse("it mixes {} and {}", onnx::type_name(model.type), onnx::type_name(part->type));
    if (part->shape.size() == shape.size()) shape[axis] = part->shape[axis];
    if (part->shape == shape) {
      total += shape[axis];
    } else if (is_full(part)) {
      refuse("the shapes {} and {} cannot be joined along axis {}", graph::shape_text(model.shape),
             graph::shape_text(part->shape), axis);
    }
  }
  if (total == model.shape[axis]) return model;
  shape[axis] = total;
  Value y = allocate(model.type, std::move(shape));
  const AroundAxis around(y.shape, axis);
  const int64_t bytes = element_bytes(y.type);
  int64_t offset = 0;
  for (const Value* part : parts) {
    const int64_t count = part->elements();
    if (count == 0) continue;
    const int64_t run = count / around.outer;
    CopyLoop loop;
    loop.add_outer(run, {1, 1});
    loop.add_outer(around.outer, {run, total * around.inner});
    run_copy(loop, part->data.get(), y.data.get() + offset * bytes, count, bytes, threading);
    offset += run;
  }
  return y;
}

std::vector<Value> split_along(const Value& x, int64_t axis, const Dims& sizes,
                               runtime::Threading threading) {
  std::vector<Value> parts;
  int64_t rest = x.shape[axis];
  for (const int64_t size : sizes) {
    if (size < 0 || size > rest) break;
    View view(x.shape);
    view.narrow(axis, x.shape[axis] - rest, size);
    parts.push_back(read_view(x, view, threading));
    rest -= size;
  }
  if (rest != 0 || parts.size() != sizes.size())
    refuse("its parts do not add up to the size of its axis, {}", x.shape[axis]);
  return parts;
}

Value take(const Value& x, const AroundAxis& around, std::span<const int64_t> indices, Dims shape,
           runtime::Threading threading) {
  if (indices.size() == 1) {
    View view({around.outer, around.inner}, {around.size * around.inner, 1});
    view.offset = indices[0] * around.inner;
    return read_view(x, view, threading, std::move(shape));
  }
  Value y = allocate(x.type, std::move(shape));
  if (y.elements() == 0) return y;
  const int64_t bytes = around.inner * element_bytes(x.type);
  const int64_t taken = std::ssize(indices);
  const auto take_run = slice_taker(bytes);
  parallel_for(threading, around.outer * taken, around.inner, [&](int64_t first, int64_t end) {
    int64_t at = first % taken;
    for (int64_t outer = first / taken; first < end; ++outer, at = 0) {
      const int64_t count = std::min(end - first, taken - at);
      take_run(x.data.get() + outer * around.size * bytes, &indices[at],
               y.data.get() + first * bytes, count, bytes);
      first += count;
    }
  });
  return y;
}

Value take(const Value& x, int64_t axis, std::span<const int64_t> indices,
           runtime::Threading threading) {
  Dims shape = x.shape;
  shape[axis] = std::ssize(indices);
  return take(x, {x.shape, axis}, indices, std::move(shape), threading);
}

Dims element_positions(const Dims& shape, const Value& indices, int64_t axis) {
  require(indices.shape.size() == shape.size(), "its data and indices differ in rank");
  axis = wrap_axis(axis, shape.size());
  const View data(shape);
  StridedLoop<1> loop;
  for (int64_t at = std::ssize(shape); at-- > 0;) {
    require(at == axis || indices.shape[at] <= shape[at], "its indices do not fit its data");
    loop.add_outer(indices.shape[at], {at == axis ? 0 : data.strides[at]});
  }
  Dims positions(indices.elements());
  if (positions.empty()) return positions;
  const int64_t* given = indices.as<int64_t>().data();
  const int64_t step = loop.steps()[0];
  const int64_t size = shape[axis];
  const int64_t stride = data.strides[axis];
  loop.walk(0, std::ssize(positions), [&](int64_t first, const auto& at, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      positions[first + i] = at[0] + i * step + wrap_index(given[first + i], size) * stride;
  });
  return positions;
}

Dims slice_positions(const Dims& shape, const Value& indices, int64_t batch_axes) {
  const Dims& tuples = indices.shape;
  require(batch_axes >= 0 && batch_axes < std::ssize(tuples) &&
              batch_axes + tuples.back() <= std::ssize(shape) &&
              std::equal(shape.begin(), shape.begin() + batch_axes, tuples.begin()),
          "its indices do not fit its data");
  const int64_t depth = tuples.back();
  const int64_t each = product(tuples, batch_axes, tuples.size() - 1);
  Dims positions(product(tuples, 0, tuples.size() - 1));
  const int64_t* given = indices.as<int64_t>().data();
  const int64_t* sizes = shape.data() + batch_axes;
  for (int64_t batch = 0, i = 0; i < std::ssize(positions); ++batch) {
    for (const int64_t end = i + each; i < end; ++i) {
      int64_t position = batch;
      for (int64_t k = 0; k < depth; ++k)
        position = position * sizes[k] + wrap_index(*given++, sizes[k]);
      positions[i] = position;
    }
  }
  return positions;
}

}  // namespace aoe::host
