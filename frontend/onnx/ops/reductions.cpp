// Reductions, running sums and softmax.
#include <algorithm>
#include <limits>

#include "frontend/onnx/ops/integer_math.h"
#include "frontend/onnx/ops/layout.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// The axes stay, with size 1. There is at least one, and `x` is not empty.
using Reduction = std::function<ValueId(Draft& d, ValueId x, const Dims& axes)>;

constexpr double kEndless = std::numeric_limits<double>::infinity();

ValueId total(Draft& d, ValueId x, const Dims& axes) { return graph::sum(d.graph, x, axes); }

ValueId largest(Draft& d, ValueId x, const Dims& axes) {
  return d.graph.add(Opcode::Amax, {x}, {{"axes", axes}});
}

/// Turns the order around, and is its own inverse. Negating would fail on the least integer.
ValueId inverted(Draft& d, ValueId x) {
  if (graph::is_float(d.dtype(x))) return d.map(Opcode::Neg, {x});
  return d.map(Opcode::Sub, {d.number(d.dtype(x) == DType::Bool ? 1 : -1), x}, d.dtype(x));
}

ValueId smallest(Draft& d, ValueId x, const Dims& axes) {
  return inverted(d, largest(d, inverted(d, x), axes));
}

ValueId average(Draft& d, ValueId x, const Dims& axes) {
  if (graph::is_float(d.dtype(x))) return graph::mean(d.graph, x, axes);
  const ValueId sum = total(d, x, axes);
  const std::int64_t terms = d.elements(x) / d.elements(sum);
  return d.map(Opcode::Div, {sum, d.number(static_cast<double>(terms))});
}

/// Multiplies one half by the other until one element is left.
ValueId product_along(Draft& d, ValueId x, const Dims& axes) {
  for (const std::int64_t axis : axes) {
    while (d.shape(x)[axis] > 1) {
      const std::int64_t size = d.shape(x)[axis];
      const std::vector<ValueId> parts = split(d, x, axis, {size / 2, size / 2, size % 2});
      x = d.concat({d.map(Opcode::Mul, {parts[0], parts[1]}), parts[2]}, axis);
    }
  }
  return x;
}

/// Truncated towards zero. The maximum is added as an integer, so that it keeps its digits.
ValueId integer_log_sum_exp(Draft& d, ValueId x, const Dims& axes) {
  x = d.cast(x, DType::Int64);
  const ValueId most = largest(d, x, axes);
  d.set_float64_mode(d.is_known(x));
  const ValueId powers = d.map(Opcode::Exp, {d.map(Opcode::Sub, {x, most})}, DType::Float32);
  const ValueId rest = d.map(Opcode::Log, {total(d, powers, axes)});
  const ValueId below =
      d.map(Opcode::Add, {most, d.cast(d.map(Opcode::Floor, {rest}), DType::Int64)});
  const ValueId above =
      d.map(Opcode::Add, {most, d.cast(d.map(Opcode::Ceil, {rest}), DType::Int64)});
  return d.map(Opcode::Where, {d.map(Opcode::Lt, {below, d.number(0)}), above, below});
}

ValueId log_sum_exp(Draft& d, ValueId x, const Dims& axes) {
  if (!graph::is_float(d.dtype(x))) return integer_log_sum_exp(d, x, axes);
  const ValueId most = largest(d, x, axes);
  const ValueId endless = d.map(Opcode::Eq, {d.map(Opcode::Abs, {most}), d.number(kEndless)});
  const ValueId shift = d.map(Opcode::Where, {endless, d.number(0), most});
  const ValueId powers = d.map(Opcode::Exp, {d.map(Opcode::Sub, {x, shift})}, DType::Float32);
  return d.map(Opcode::Add, {d.map(Opcode::Log, {total(d, powers, axes)}), shift});
}

ValueId sum_of_squares(Draft& d, ValueId x, const Dims& axes) {
  return total(d, d.map(Opcode::Mul, {x, x}), axes);
}

ValueId euclidean_norm(Draft& d, ValueId x, const Dims& axes) {
  if (graph::is_float(d.dtype(x))) return d.map(Opcode::Sqrt, {sum_of_squares(d, x, axes)});
  return integer_sqrt(d, sum_of_squares(d, d.cast(x, DType::Int64), axes));
}

ValueId log_sum(Draft& d, ValueId x, const Dims& axes) {
  const ValueId sum = total(d, x, axes);
  if (!graph::is_float(d.dtype(x))) d.set_float64_mode(d.is_known(sum));
  return d.map(Opcode::Log, {sum}, DType::Float32);
}

/// What an integer type has in place of an infinity.
double nearest_in(DType dtype, double value) {
  if (dtype == DType::Bool) return value > 0 ? 1 : 0;
  if (dtype == DType::Uint8) return std::clamp(value, 0.0, 255.0);
  if (dtype == DType::Int8) return std::clamp(value, -128.0, 127.0);
  return dtype == DType::Int32 ? std::clamp<double>(value, INT32_MIN, INT32_MAX) : value;
}

/// `of_nothing` is the result over an empty axis. `axes` became an input in opset `since`.
Rule reduction_rule(const Reduction& reduce, double of_nothing, std::int64_t since = 18) {
  return {[=](Op& op) {
    Draft& d = op.draft;
    ValueId x = op.input(0);
    const DType dtype = d.dtype(x);
    Dims axes = axes_of(op.list("axes", 1, since).value_or(Dims{}), d.rank(x));
    const bool none = op.opset >= since && op.flag("noop_with_empty_axes");
    if (axes.empty() && !none) axes = axis_range(0, d.rank(x));
    std::ranges::sort(axes);
    Dims kept = d.shape(x);
    for (const std::int64_t axis : axes) kept[axis] = 1;
    if (d.elements(x) == 0) {
      x = d.filled(kept, nearest_in(dtype, of_nothing), dtype);
    } else if (axes.empty()) {
      // Without axes, a sum of squares still squares.
      x = d.reshape(reduce(d, d.reshape(x, {d.elements(x), 1}), {1}), kept);
    } else {
      x = reduce(d, x, axes);
    }
    x = d.cast(x, dtype);
    op.output(op.flag("keepdims", true) ? x : without_axes(d, x, axes));
  }};
}

ValueId place_of_largest(Draft& d, ValueId x, std::int64_t axis, bool last) {
  return d.graph.add(Opcode::Argmax, {x}, {{"axis", Dims{axis}}, {"last", Dims{last ? 1 : 0}}});
}

void arg_extreme(Op& op, bool least) {
  Draft& d = op.draft;
  const ValueId x = least ? inverted(d, op.input(0)) : op.input(0);
  const std::int64_t axis = axis_of(op.integer("axis", 0), d.rank(x));
  const ValueId y = place_of_largest(d, x, axis, op.flag("select_last_index"));
  op.output(op.flag("keepdims", true) ? y : without_axes(d, y, {axis}));
}

void cumulative_sum(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  const std::int64_t axis = axis_of(op.known_integer(1), d.rank(x));
  const std::int64_t size = d.shape(x)[axis];
  const bool reverse = op.flag("reverse");
  const bool exclusive = op.flag("exclusive");
  if (d.elements(x) == 0) return op.output(x);
  const auto in_order = [&](ValueId value) {
    if (!reverse) return value;
    require(size <= kMaxAxisTable, "it reverses too long an axis");
    const Dims forward = axis_range(0, size);
    return d.select(value, axis, {forward.rbegin(), forward.rend()});
  };
  ValueId y =
      d.cast(op.graph.add(Opcode::Cumsum, {in_order(x)}, {{"axis", Dims{axis}}}), d.dtype(x));
  if (exclusive)
    y = padded(d, graph::slice(op.graph, y, axis, 0, size - 1), axis, 1, 0, d.number(0));
  op.output(in_order(y));
}

/// The maximum's own term of 1 is kept out of the sum, so that a result near 0 keeps its digits.
ValueId exact_log_softmax(Draft& d, ValueId x, std::int64_t axis) {
  const ValueId shifted = d.map(Opcode::Sub, {x, largest(d, x, {axis})});
  const ValueId top = d.map(Opcode::Eq, {shifted, d.number(0)});
  const ValueId others =
      total(d, d.map(Opcode::Where, {top, d.number(0), d.map(Opcode::Exp, {shifted})}), {axis});
  const ValueId ties = d.map(Opcode::Sub, {total(d, top, {axis}), d.number(1)});
  return d.map(Opcode::Sub, {shifted, d.map(Opcode::Log1p, {d.map(Opcode::Add, {others, ties})})});
}

ValueId hardmax(Draft& d, ValueId x, std::int64_t axis) {
  const ValueId best = place_of_largest(d, x, axis, false);
  const ValueId position = d.positions(d.shape(x)[axis], axis, d.rank(x));
  return d.cast(d.map(Opcode::Eq, {position, best}, DType::Bool), DType::Float32);
}

/// Before opset 13, these work on all axes from `axis` on as one.
Rule softmax_rule(ValueId (*chain)(Draft&, ValueId, std::int64_t)) {
  return {[=](Op& op) {
    Draft& d = op.draft;
    const ValueId x = op.float_input(0);
    const Dims shape = d.shape(x);
    const std::int64_t axis = axis_of(op.integer("axis", op.opset < 13 ? 1 : -1), shape.size());
    if (d.elements(x) == 0) return op.output(x);
    Dims merged = shape;
    if (op.opset < 13) {
      merged.resize(axis + 1);
      merged.back() = product(shape, axis);
    }
    op.output(d.reshape(chain(d, d.reshape(x, merged), axis), shape));
  }};
}

Rule global_pool_rule(const Reduction& reduce) {
  return {[=](Op& op) {
    const ValueId x = op.float_input(0);
    const Dims shape = op.draft.shape(x);
    require(shape.size() > 2 && product(shape, 2) > 0, "its input has no image to pool");
    op.output(reduce(op.draft, x, axis_range(2, shape.size())));
  }};
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules["ReduceL1"] = reduction_rule(
      [](Draft& d, ValueId x, const Dims& axes) { return total(d, d.map(Opcode::Abs, {x}), axes); },
      0);
  rules["ReduceL2"] = reduction_rule(euclidean_norm, 0);
  rules["ReduceLogSum"] = reduction_rule(log_sum, -kEndless);
  rules["ReduceLogSumExp"] = reduction_rule(log_sum_exp, -kEndless);
  rules["ReduceMax"] = reduction_rule(largest, -kEndless);
  rules["ReduceMean"] = reduction_rule(average, std::numeric_limits<double>::quiet_NaN());
  rules["ReduceMin"] = reduction_rule(smallest, kEndless);
  rules["ReduceProd"] = reduction_rule(product_along, 1);
  rules["ReduceSum"] = reduction_rule(total, 0, 13);
  rules["ReduceSumSquare"] = reduction_rule(sum_of_squares, 0);
  rules["GlobalAveragePool"] = global_pool_rule(average);
  rules["GlobalMaxPool"] = global_pool_rule(largest);
  rules["ArgMax"] = {[](Op& op) { arg_extreme(op, false); }};
  rules["ArgMin"] = {[](Op& op) { arg_extreme(op, true); }};
  rules["CumSum"] = {cumulative_sum};
  rules["Hardmax"] = softmax_rule(hardmax);
  rules["LogSoftmax"] = softmax_rule(exact_log_softmax);
  rules["Softmax"] = softmax_rule(
      [](Draft& d, ValueId x, std::int64_t axis) { return graph::softmax(d.graph, x, axis); });
}

}  // namespace aoe::onnx
