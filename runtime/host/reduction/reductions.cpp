// Reductions, the positions of extremes, and running sums and products.
#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/host/movement/copies.h"

namespace aoe::host {
namespace {

/// Floats are added and multiplied in float64, and integers wrap.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;

/// Calls `line(offset, result, count)` for runs of adjacent lines along an axis. `offset` is the
/// first one's position in the tensor, and `result` its number.
template <class Line>
void for_lines(const AroundAxis& around, runtime::Threading threading, const Line& line) {
  parallel_for(threading, around.outer * around.inner, around.size, [&](int64_t at, int64_t end) {
    int64_t inner = at % around.inner;
    for (int64_t outer = at / around.inner; at < end;) {
      const int64_t count = std::min({end - at, around.inner - inner, int64_t{256}});
      line(outer * around.size * around.inner + inner, at, count);
      at += count;
      inner += count;
      if (inner == around.inner) ++outer, inner = 0;
    }
  });
}

template <class T, class Sum, class Combine>
void reduce_lines(const Value& x, const Value& y, const AroundAxis& around, Sum start,
                  const Combine& combine, bool averages, runtime::Threading threading) {
  const T* const data = x.as<T>().data();
  T* const out = y.as<T>().data();
  for_lines(around, threading, [&](int64_t offset, int64_t result, int64_t count) {
    std::array<Sum, 256> sums;
    const T* in = data + offset;
    if (count == 1) {
      Sum sum = start;
      for (int64_t k = 0; k < around.size; ++k) sum = combine(sum, Sum(in[k * around.inner]));
      sums[0] = sum;
    } else {
      std::fill_n(sums.begin(), count, start);
      for (int64_t k = 0; k < around.size; ++k, in += around.inner) {
        for (int64_t i = 0; i < count; ++i) sums[i] = combine(sums[i], Sum(in[i]));
      }
    }
    using Mean = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    const auto terms = static_cast<Mean>(std::max<int64_t>(around.size, std::is_integral_v<T>));
    for (int64_t i = 0; i < count; ++i)
      out[result + i] = static_cast<T>(averages ? Mean(sums[i]) / terms : Mean(sums[i]));
  });
}

/// The least or the greatest value of `type`, in its computing type.
template <class T>
T bound_of(ElementType type, bool greatest) {
  if constexpr (std::is_floating_point_v<T>) {
    return greatest ? INFINITY : -INFINITY;
  } else {
    const auto [bits, is_signed] = integer_format(type);
    const std::uint64_t most = UINT64_MAX >> (64 - bits + (is_signed ? 1 : 0));
    return greatest ? most : ~most * (is_signed ? 1 : 0);
  }
}

enum class Reduction : std::uint8_t { Sum, Mean, Product, Max, Min };

Value reduced(Reduction kind, Value x, Dims axes, bool keep, runtime::Threading threading) {
  const ElementType type = x.type;
  Dims shape = x.shape;
  for (int64_t& axis : axes) {
    axis = wrap_axis(axis, shape.size());
    shape[axis] = -1;
  }
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  int64_t first = axes.front();
  if (axes.back() - first + 1 != std::ssize(axes)) {
    Dims order = axis_range(0, shape.size());
    std::ranges::stable_partition(order, [&](int64_t axis) { return shape[axis] != -1; });
    x = transposed(x, order, threading);
    first = std::ssize(shape) - std::ssize(axes);
  }
  const std::size_t end = first + axes.size();
  const AroundAxis around(product(x.shape, 0, first), product(x.shape, first, end),
                          product(x.shape, end));
  if (!keep) std::erase(shape, -1);
  std::ranges::replace(shape, int64_t{-1}, int64_t{1});
  Value y = allocate(computing_type(type), std::move(shape));
  const Widened wide(x, threading);
  with_computing_type(type, [&]<class T>(T) {
    const auto reduce = [&](auto start, auto combine) {
      reduce_lines<T>(*wide, y, around, start, combine, kind == Reduction::Mean, threading);
    };
    if (kind == Reduction::Max) {
      reduce(bound_of<T>(type, false), [](T a, T b) { return greater_of(a, b); });
    } else if (kind == Reduction::Min) {
      reduce(bound_of<T>(type, true), [](T a, T b) { return lesser_of(a, b); });
    } else if (kind == Reduction::Product) {
      reduce(Total<T>{1}, std::multiplies{});
    } else {
      reduce(Total<T>{0}, std::plus{});
    }
  });
  return cast(y, type);
}

template <Reduction kKind>
Compute reduction(Node& node) {
  const int64_t since = kKind == Reduction::Sum ? 13 : 18;
  return [list = node.list("axes", 1, since), keep = node.flag("keepdims", true),
          none = node.opset >= since && node.flag("noop_with_empty_axes")](const Call& call) {
    const Value& x = call.input(0);
    Dims axes = list.find(call).value_or(Dims{});
    if (axes.empty() && !none) axes = axis_range(0, x.shape.size());
    call.output(axes.empty() ? x : reduced(kKind, x, std::move(axes), keep, call.threading));
  };
}

/// A NaN beats every number.
template <class T>
void find_extremes(const Value& x, const Value& y, const AroundAxis& around, bool least, bool last,
                   runtime::Threading threading) {
  const T* const data = x.as<T>().data();
  int64_t* const out = y.as<int64_t>().data();
  for_lines(around, threading, [&](int64_t offset, int64_t result, int64_t count) {
    std::array<T, 256> best;
    int64_t* places = out + result;
    const int64_t start = last ? around.size - 1 : 0;
    std::copy_n(data + offset + start * around.inner, count, best.begin());
    std::fill_n(places, count, start);
    for (int64_t step = 1; step < around.size; ++step) {
      const int64_t k = last ? start - step : step;
      const T* in = data + offset + k * around.inner;
      for (int64_t i = 0; i < count; ++i) {
        if ((least ? in[i] >= best[i] : in[i] <= best[i]) || is_nan(best[i])) continue;
        best[i] = in[i];
        places[i] = k;
      }
    }
  });
}

template <bool kLeast>
Compute arg_extreme(Node& node) {
  return [given = node.integer("axis", 0), keep = node.flag("keepdims", true),
          last = node.flag("select_last_index")](const Call& call) {
    const Widened x(call.input(0), call.threading);
    Dims shape = x->shape;
    const int64_t axis = wrap_axis(given, shape.size());
    const AroundAxis around(shape, axis);
    shape[axis] = 1;
    if (!keep) shape.erase(shape.begin() + axis);
    Value y = allocate(kInt64, std::move(shape));
    require(around.size > 0 || y.elements() == 0, "its axis is empty");
    with_computing_type(x->type, [&]<class T>(T) {
      find_extremes<T>(*x, y, around, kLeast, last, call.threading);
    });
    call.output(std::move(y));
  };
}

enum class Running : std::uint8_t { Sum, Product, LogSumExp };

template <class Sum>
Sum accumulated(Running kind, Sum total, Sum x) {
  if constexpr (std::is_floating_point_v<Sum>) {
    if (kind == Running::LogSumExp) {
      const Sum most = greater_of(total, x);
      return std::isfinite(most) ? most + std::log1p(std::exp(-std::abs(total - x))) : most;
    }
  }
  return kind == Running::Product ? total * x : total + x;
}

template <Running kKind>
Compute running(Node& node) {
  const std::optional<int64_t> fixed =
      kKind == Running::LogSumExp ? std::optional(node.integer("axis", 0)) : std::nullopt;
  return [=, exclusive = node.flag("exclusive"), reverse = node.flag("reverse")](const Call& call) {
    const Widened x(call.input(0), call.threading);
    require(kKind != Running::LogSumExp || is_floating(x->type), "it takes floats");
    const AroundAxis around(x->shape, wrap_axis(call.integer(1, fixed), x->shape.size()));
    const Value y = allocate(x->type, x->shape);
    with_computing_type(x->type, [&]<class T>(T) {
      const T* const in = x->as<T>().data();
      T* const out = y.as<T>().data();
      Total<T> start = kKind == Running::Product ? 1 : 0;
      if constexpr (kKind == Running::LogSumExp) start = bound_of<T>(x->type, false);
      for_lines(around, call.threading, [&](int64_t offset, int64_t, int64_t count) {
        std::array<Total<T>, 256> totals;
        std::fill_n(totals.begin(), count, start);
        for (int64_t k = 0; k < around.size; ++k) {
          const int64_t at = offset + (reverse ? around.size - 1 - k : k) * around.inner;
          for (int64_t i = 0; i < count; ++i) {
            const Total<T> next = accumulated<Total<T>>(kKind, totals[i], in[at + i]);
            out[at + i] = static_cast<T>(exclusive ? totals[i] : next);
            totals[i] = next;
          }
        }
      });
    });
    call.output(cast(y, call.input(0).type));
  };
}

}  // namespace

void add_reduction_operators(Implementations& table) {
  table["ArgMax"] = arg_extreme<false>;
  table["ArgMin"] = arg_extreme<true>;
  table["CumProd"] = running<Running::Product>;
  table["CumSum"] = running<Running::Sum>;
  table["LogCumSumExp"] = running<Running::LogSumExp>;
  table["ReduceMax"] = reduction<Reduction::Max>;
  table["ReduceMean"] = reduction<Reduction::Mean>;
  table["ReduceMin"] = reduction<Reduction::Min>;
  table["ReduceProd"] = reduction<Reduction::Product>;
  table["ReduceSum"] = reduction<Reduction::Sum>;
}

}  // namespace aoe::host
