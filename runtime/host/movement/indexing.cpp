// Gathers and scatters.
#include <algorithm>
#include <cstring>

#include "runtime/host/movement/copies.h"

namespace aoe::host {
namespace {

Compute gather(Node& node) {
  return [given = node.integer("axis", 0)](const Call& call) {
    const Value& x = call.input(0);
    const int64_t axis = wrap_axis(given, x.shape.size());
    const AroundAxis around(x.shape, axis);
    Dims indices = call.integers(1);
    for (int64_t& index : indices) index = wrap_index(index, around.size);
    const Dims& taken = call.input(1).shape;
    Dims shape = x.shape;
    shape.insert(shape.erase(shape.begin() + axis), taken.begin(), taken.end());
    call.output(take(x, around, indices, std::move(shape), call.threading));
  };
}

Compute gather_elements(Node& node) {
  return [axis = node.integer("axis", 0)](const Call& call) {
    const Value& x = call.input(0);
    const Value indices = call.indices(1);
    call.output(take(x, {1, x.elements(), 1}, element_positions(x.shape, indices, axis),
                     indices.shape, call.threading));
  };
}

/// The shape of the slices that tuples of indices select.
Dims selected_shape(const Dims& data, Dims tuples, int64_t batch_axes) {
  const int64_t indexed = batch_axes + tuples.back();
  tuples.pop_back();
  tuples.insert(tuples.end(), data.begin() + indexed, data.end());
  return tuples;
}

Compute gather_nd(Node& node) {
  return [batch = node.integer("batch_dims", 0)](const Call& call) {
    const Value& x = call.input(0);
    const Value indices = call.indices(1);
    const Dims positions = slice_positions(x.shape, indices, batch);
    const int64_t indexed = batch + indices.shape.back();
    call.output(take(x, {1, product(x.shape, 0, indexed), product(x.shape, indexed)}, positions,
                     selected_shape(x.shape, indices.shape, batch), call.threading));
  };
}

enum class Update : std::uint8_t { Replace, Add, Multiply, Max, Min, Mean };

Update read_update(Node& node) {
  const std::string_view name =
      node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "none") return Update::Replace;
  if (name == "add") return Update::Add;
  if (name == "mean") return Update::Mean;
  if (name == "mul") return Update::Multiply;
  return name == "max" ? Update::Max : Update::Min;
}

template <class T>
T updated(Update update, T old, T given) {
  if (update == Update::Add) return wrapping(old) + wrapping(given);
  if (update == Update::Multiply) return wrapping(old) * wrapping(given);
  return update == Update::Max ? greater_of(old, given) : lesser_of(old, given);
}

/// The mean of each element and its updates. An integer's is rounded down.
template <class Sum, class T>
void scatter_means(const Value& y, const Value& updates, const Dims& positions, int64_t width) {
  const std::span values = y.as<T>();
  const T* in = updates.as<T>().data();
  std::vector<Sum> sums(values.begin(), values.end());
  Dims counts(values.size(), 1);
  for (const int64_t position : positions) {
    for (int64_t i = position * width; i < (position + 1) * width; ++counts[i++]) sums[i] += *in++;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Sum mean = sums[i] / counts[i];
    values[i] =
        static_cast<T>(std::is_integral_v<T> && mean * counts[i] > sums[i] ? mean - 1 : mean);
  }
}

/// Updates the slices of `width` elements at these positions, in order.
void scatter(const Call& call, Update update, const Dims& positions, int64_t width) {
  const Value& x = call.input(0);
  const Value& updates = call.input_like(2, 0);
  if (updates.elements() == 0) return call.output(x);
  const bool replaces = update == Update::Replace;
  const bool converts = !replaces && computing_type(x.type) != x.type;
  const Value y = converts ? widen(x) : clone(x, call.threading);
  const Value given = converts ? widen(updates) : updates;
  if (update == Update::Mean) {
    with_computing_type(x.type, [&]<class T>(T) {
      // These hold any sum without overflow.
      using Sum = std::conditional_t<std::is_integral_v<T>, __int128, long double>;
      scatter_means<Sum, T>(y, given, positions, width);
    });
    return call.output(cast(y, x.type));
  }
  const auto apply = [&]<class T>(T) {
    const T* in = given.as<T>().data();
    T* const whole = y.as<T>().data();
    for (const int64_t position : positions) {
      T* out = whole + position * width;
      if (replaces && width > 1) {
        std::memcpy(out, in, width * sizeof(T));
      } else {
        for (int64_t i = 0; i < width; ++i)
          out[i] = replaces ? in[i] : updated(update, out[i], in[i]);
      }
      in += width;
    }
  };
  replaces ? with_width(element_bytes(x.type), apply) : with_computing_type(x.type, apply);
  call.output(cast(y, x.type));
}

Compute scatter_elements(Node& node) {
  return [axis = node.integer("axis", 0), update = read_update(node)](const Call& call) {
    const Value indices = call.indices(1);
    require(indices.shape == call.input(2).shape, "its indices and updates differ in shape");
    scatter(call, update, element_positions(call.input(0).shape, indices, axis), 1);
  };
}

Compute scatter_nd(Node& node) {
  return [update = read_update(node)](const Call& call) {
    const Dims& shape = call.input(0).shape;
    const Value indices = call.indices(1);
    const Dims positions = slice_positions(shape, indices, 0);
    const Dims wanted = selected_shape(shape, indices.shape, 0);
    if (call.input(2).elements() != product(wanted)) {
      refuse("its updates must have the shape {}, but have {}", graph::shape_text(wanted),
             graph::shape_text(call.input(2).shape));
    }
    scatter(call, update, positions, product(shape, indices.shape.back()));
  };
}

Compute tensor_scatter(Node& node) {
  return [given = node.integer("axis", -2),
          circular = node.choice("mode", {"linear", "circular"}) == "circular"](const Call& call) {
    const Dims& shape = call.input(0).shape;
    const int64_t axis = wrap_axis(given, shape.size());
    Dims grown = call.input(1, shape.size()).shape;
    const int64_t length = std::exchange(grown[axis], shape[axis]);
    require(axis > 0 && grown == shape && length <= shape[axis],
            "its update does not fit its cache");
    const Dims starts = call.has(2) ? call.integers(2) : Dims(shape[0]);
    require(std::ssize(starts) == shape[0], "it needs one write index for each sample");
    const AroundAxis around(shape, axis);
    Dims positions;
    for (int64_t row = 0; row < around.outer && length > 0; ++row) {
      const int64_t start = starts[row / (around.outer / shape[0])];
      if (start < 0 || (!circular && start > around.size - length))
        refuse("{} rows at the index {} do not fit a cache of {}", length, start, around.size);
      for (int64_t i = 0; i < length; ++i)
        positions.push_back(row * around.size + (start % around.size + i) % around.size);
    }
    const std::array<const Value*, 3> operands{call.inputs[0], nullptr, call.inputs[1]};
    scatter({operands, call.outputs, call.threading}, Update::Replace, positions, around.inner);
  };
}

}  // namespace

void add_indexing_operators(Implementations& table) {
  table["Gather"] = gather;
  table["GatherElements"] = gather_elements;
  table["GatherND"] = gather_nd;
  table["Scatter"] = table["ScatterElements"] = scatter_elements;
  table["ScatterND"] = scatter_nd;
  table["TensorScatter"] = tensor_scatter;
}

}  // namespace aoe::host
