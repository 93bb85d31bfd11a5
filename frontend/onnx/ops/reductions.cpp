// Reductions, running sums and softmax.
#include <algorithm>
#include <limits>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/ops/integer_math.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// Reduces `axes`, and keeps them with size 1. Neither `axes` nor `x` is empty.
using Reduction = std::function<ValueId(ModelBuilder& b, ValueId x, const Dims& axes)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

ValueId reduce_sum(ModelBuilder& b, ValueId x, const Dims& axes) {
  return graph::sum(b.graph, x, axes);
}

ValueId reduce_max(ModelBuilder& b, ValueId x, const Dims& axes) {
  return b.graph.add(Opcode::Amax, {x}, {{"axes", axes}});
}

/// Reverses the order of values, and is its own inverse. Negation would overflow on the smallest
/// integer.
ValueId reverse_order(ModelBuilder& b, ValueId x) {
  if (graph::is_float(b.dtype(x))) return b.map(Opcode::Neg, {x});
  return b.map(Opcode::Sub, {b.number(b.dtype(x) == DType::Bool ? 1 : -1), x}, b.dtype(x));
}

ValueId reduce_min(ModelBuilder& b, ValueId x, const Dims& axes) {
  return reverse_order(b, reduce_max(b, reverse_order(b, x), axes));
}

ValueId reduce_mean(ModelBuilder& b, ValueId x, const Dims& axes) {
  if (graph::is_float(b.dtype(x))) return graph::mean(b.graph, x, axes);
  const ValueId sum = reduce_sum(b, x, axes);
  const std::int64_t terms = b.elements(x) / b.elements(sum);
  return b.map(Opcode::Div, {sum, b.number(static_cast<double>(terms))});
}

/// There is no product reduction, so this multiplies the halves of each axis until one element is
/// left.
ValueId reduce_product(ModelBuilder& b, ValueId x, const Dims& axes) {
  for (const std::int64_t axis : axes) {
    while (b.shape(x)[axis] > 1) {
      const std::int64_t size = b.shape(x)[axis];
      const std::vector<ValueId> parts = split(b, x, axis, {size / 2, size / 2, size % 2});
      x = b.concat({b.map(Opcode::Mul, {parts[0], parts[1]}), parts[2]}, axis);
    }
  }
  return x;
}

/// The result is truncated towards zero. The maximum is added as an integer, so that it stays
/// exact.
ValueId integer_log_sum_exp(ModelBuilder& b, ValueId x, const Dims& axes) {
  x = b.cast(x, DType::Int64);
  const ValueId most = reduce_max(b, x, axes);
  b.set_float64_mode(b.is_known(x));
  const ValueId powers = b.map(Opcode::Exp, {b.map(Opcode::Sub, {x, most})}, DType::Float32);
  const ValueId rest = b.map(Opcode::Log, {reduce_sum(b, powers, axes)});
  const ValueId below =
      b.map(Opcode::Add, {most, b.cast(b.map(Opcode::Floor, {rest}), DType::Int64)});
  const ValueId above =
      b.map(Opcode::Add, {most, b.cast(b.map(Opcode::Ceil, {rest}), DType::Int64)});
  return b.map(Opcode::Where, {b.map(Opcode::Lt, {below, b.number(0)}), above, below});
}

ValueId log_sum_exp(ModelBuilder& b, ValueId x, const Dims& axes) {
  if (!graph::is_float(b.dtype(x))) return integer_log_sum_exp(b, x, axes);
  const ValueId most = reduce_max(b, x, axes);
  const ValueId infinite = b.map(Opcode::Eq, {b.map(Opcode::Abs, {most}), b.number(kInfinity)});
  const ValueId shift = b.map(Opcode::Where, {infinite, b.number(0), most});
  const ValueId powers = b.map(Opcode::Exp, {b.map(Opcode::Sub, {x, shift})}, DType::Float32);
  return b.map(Opcode::Add, {b.map(Opcode::Log, {reduce_sum(b, powers, axes)}), shift});
}

ValueId sum_of_squares(ModelBuilder& b, ValueId x, const Dims& axes) {
  return reduce_sum(b, b.map(Opcode::Mul, {x, x}), axes);
}

ValueId euclidean_norm(ModelBuilder& b, ValueId x, const Dims& axes) {
  if (graph::is_float(b.dtype(x))) return b.map(Opcode::Sqrt, {sum_of_squares(b, x, axes)});
  return integer_sqrt(b, sum_of_squares(b, b.cast(x, DType::Int64), axes));
}

ValueId log_sum(ModelBuilder& b, ValueId x, const Dims& axes) {
  const ValueId sum = reduce_sum(b, x, axes);
  if (!graph::is_float(b.dtype(x))) b.set_float64_mode(b.is_known(sum));
  return b.map(Opcode::Log, {sum}, DType::Float32);
}

/// Clamps a value, such as an infinity, to the range of an integer dtype.
double clamp_to(DType dtype, double value) {
  if (dtype == DType::Bool) return value > 0 ? 1 : 0;
  if (dtype == DType::Uint8) return std::clamp(value, 0.0, 255.0);
  if (dtype == DType::Int8) return std::clamp(value, -128.0, 127.0);
  return dtype == DType::Int32 ? std::clamp<double>(value, INT32_MIN, INT32_MAX) : value;
}

/// `if_empty` is the result over an empty axis. `axes` became an input in opset `since`.
Rule reduction_rule(const Reduction& reduce, double if_empty, std::int64_t since = 18) {
  return {[=](NodeContext& op) {
    ModelBuilder& b = op.builder;
    ValueId x = op.input(0);
    const DType dtype = b.dtype(x);
    Dims axes = wrap_axes(op.list("axes", 1, since).value_or(Dims{}), b.rank(x));
    const bool none = op.opset >= since && op.flag("noop_with_empty_axes");
    if (axes.empty() && !none) axes = axis_range(0, b.rank(x));
    std::ranges::sort(axes);
    Dims kept = b.shape(x);
    for (const std::int64_t axis : axes) kept[axis] = 1;
    if (b.elements(x) == 0) {
      x = b.filled(kept, clamp_to(dtype, if_empty), dtype);
    } else if (axes.empty()) {
      // Reduce over an added axis of size 1, because a sum of squares over no axes must still
      // square.
      x = b.reshape(reduce(b, b.reshape(x, {b.elements(x), 1}), {1}), kept);
    } else {
      x = reduce(b, x, axes);
    }
    x = b.cast(x, dtype);
    op.output(op.flag("keepdims", true) ? x : squeeze(b, x, axes));
  }};
}

ValueId argmax(ModelBuilder& b, ValueId x, std::int64_t axis, bool last) {
  return b.graph.add(Opcode::Argmax, {x}, {{"axis", Dims{axis}}, {"last", Dims{last ? 1 : 0}}});
}

void arg_extreme(NodeContext& op, bool least) {
  ModelBuilder& b = op.builder;
  const ValueId x = least ? reverse_order(b, op.input(0)) : op.input(0);
  const std::int64_t axis = wrap_axis(op.integer("axis", 0), b.rank(x));
  const ValueId y = argmax(b, x, axis, op.flag("select_last_index"));
  op.output(op.flag("keepdims", true) ? y : squeeze(b, y, {axis}));
}

void cumulative_sum(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.input(0);
  const std::int64_t axis = wrap_axis(op.known_integer(1), b.rank(x));
  const std::int64_t size = b.shape(x)[axis];
  const bool reverse = op.flag("reverse");
  const bool exclusive = op.flag("exclusive");
  if (b.elements(x) == 0) return op.output(x);
  const auto in_order = [&](ValueId value) {
    if (!reverse) return value;
    check_axis_table(size, "it reverses too long an axis");
    const Dims forward = axis_range(0, size);
    return b.select(value, axis, {forward.rbegin(), forward.rend()});
  };
  ValueId y =
      b.cast(op.graph.add(Opcode::Cumsum, {in_order(x)}, {{"axis", Dims{axis}}}), b.dtype(x));
  if (exclusive) y = pad(b, graph::slice(op.graph, y, axis, 0, size - 1), axis, 1, 0, b.number(0));
  op.output(in_order(y));
}

/// Leaves the maximum's term, which is 1, out of the sum and uses log1p, so that results near 0 are
/// accurate.
ValueId exact_log_softmax(ModelBuilder& b, ValueId x, std::int64_t axis) {
  const ValueId shifted = b.map(Opcode::Sub, {x, reduce_max(b, x, {axis})});
  const ValueId top = b.map(Opcode::Eq, {shifted, b.number(0)});
  const ValueId others = reduce_sum(
      b, b.map(Opcode::Where, {top, b.number(0), b.map(Opcode::Exp, {shifted})}), {axis});
  const ValueId ties = b.map(Opcode::Sub, {reduce_sum(b, top, {axis}), b.number(1)});
  return b.map(Opcode::Sub, {shifted, b.map(Opcode::Log1p, {b.map(Opcode::Add, {others, ties})})});
}

ValueId hardmax(ModelBuilder& b, ValueId x, std::int64_t axis) {
  const ValueId best = argmax(b, x, axis, false);
  const ValueId position = b.positions(b.shape(x)[axis], axis, b.rank(x));
  return b.cast(b.map(Opcode::Eq, {position, best}, DType::Bool), DType::Float32);
}

/// Before opset 13, these operators merge all axes from `axis` on into one.
Rule softmax_rule(ValueId (*chain)(ModelBuilder&, ValueId, std::int64_t)) {
  return {[=](NodeContext& op) {
    ModelBuilder& b = op.builder;
    const ValueId x = op.float_input(0);
    const Dims shape = b.shape(x);
    const std::int64_t axis = wrap_axis(op.integer("axis", op.opset < 13 ? 1 : -1), shape.size());
    if (b.elements(x) == 0) return op.output(x);
    Dims merged = shape;
    if (op.opset < 13) {
      merged.resize(axis + 1);
      merged.back() = product(shape, axis);
    }
    op.output(b.reshape(chain(b, b.reshape(x, merged), axis), shape));
  }};
}

Rule global_pool_rule(const Reduction& reduce) {
  return {[=](NodeContext& op) {
    const ValueId x = op.float_input(0);
    const Dims shape = op.builder.shape(x);
    require(shape.size() > 2 && product(shape, 2) > 0, "its input has no image to pool");
    op.output(reduce(op.builder, x, axis_range(2, shape.size())));
  }};
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules["ReduceL1"] =
      reduction_rule([](ModelBuilder& b, ValueId x,
                        const Dims& axes) { return reduce_sum(b, b.map(Opcode::Abs, {x}), axes); },
                     0);
  rules["ReduceL2"] = reduction_rule(euclidean_norm, 0);
  rules["ReduceLogSum"] = reduction_rule(log_sum, -kInfinity);
  rules["ReduceLogSumExp"] = reduction_rule(log_sum_exp, -kInfinity);
  rules["ReduceMax"] = reduction_rule(reduce_max, -kInfinity);
  rules["ReduceMean"] = reduction_rule(reduce_mean, std::numeric_limits<double>::quiet_NaN());
  rules["ReduceMin"] = reduction_rule(reduce_min, kInfinity);
  rules["ReduceProd"] = reduction_rule(reduce_product, 1);
  rules["ReduceSum"] = reduction_rule(reduce_sum, 0, 13);
  rules["ReduceSumSquare"] = reduction_rule(sum_of_squares, 0);
  rules["GlobalAveragePool"] = global_pool_rule(reduce_mean);
  rules["GlobalMaxPool"] = global_pool_rule(reduce_max);
  rules["ArgMax"] = {[](NodeContext& op) { arg_extreme(op, false); }};
  rules["ArgMin"] = {[](NodeContext& op) { arg_extreme(op, true); }};
  rules["CumSum"] = {cumulative_sum};
  rules["Hardmax"] = softmax_rule(hardmax);
  rules["LogSoftmax"] = softmax_rule(exact_log_softmax);
  rules["Softmax"] = softmax_rule([](ModelBuilder& b, ValueId x, std::int64_t axis) {
    return graph::softmax(b.graph, x, axis);
  });
}

}  // namespace aoe::onnx
