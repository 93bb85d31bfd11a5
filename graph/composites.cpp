#include "graph/composites.h"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "graph/view.h"

namespace aoe::graph {
namespace {

Dims other_axes(const Graph& graph, ValueId x, const Dims& axes) {
  Dims others;
  for (std::int64_t axis = 0; axis < std::ssize(graph.type(x).shape); ++axis) {
    if (std::ranges::count(axes, axis) == 0) others.push_back(axis);
  }
  return others;
}

/// How many elements of `whole` went into each one of `reduced`.
double terms(const Graph& graph, ValueId whole, ValueId reduced) {
  return static_cast<double>(graph.type(whole).elements()) /
         static_cast<double>(std::max<std::int64_t>(graph.type(reduced).elements(), 1));
}

ValueId mul(Graph& graph, ValueId a, OptionalValue b) {
  return b ? graph.add(Opcode::Mul, {a, *b}) : a;
}
ValueId add(Graph& graph, ValueId a, OptionalValue b) {
  return b ? graph.add(Opcode::Add, {a, *b}) : a;
}
ValueId sub(Graph& graph, ValueId a, ValueId b) { return graph.add(Opcode::Sub, {a, b}); }
ValueId scale(Graph& graph, ValueId a, double by) { return mul(graph, a, graph.constant(by)); }

/// Divides, because multiplying by 1 / n would make the mean of 41 ones 0.99999994.
ValueId divide(Graph& graph, ValueId total, double count) {
  return graph.add(Opcode::Div, {total, graph.constant(count)});
}

ValueId subtract_max(Graph& graph, ValueId x, std::int64_t axis) {
  return sub(graph, x, graph.add(Opcode::Amax, {x}, {{"axes", Dims{axis}}}));
}

ValueId reciprocal_deviation(Graph& graph, ValueId variance, ValueId eps) {
  return graph.add(Opcode::Rsqrt, {add(graph, variance, eps)});
}

struct Centered {
  ValueId x;
  Moments moments;
  ValueId variance;
};

/// Uses two passes, because E[x²] − E[x]² loses every digit when the mean is large.
Centered center(Graph& graph, ValueId x, const Dims& axes, ValueId eps) {
  const ValueId average = mean(graph, x, axes);
  const ValueId centered = sub(graph, x, average);
  const ValueId variance = mean(graph, mul(graph, centered, centered), axes);
  return {centered, {average, reciprocal_deviation(graph, variance, eps)}, variance};
}

/// Like `center`, but also subtracts the rounding error of the mean. In a constant row that error
/// is all that remains, and a small epsilon would magnify it. This needs no extra pass over the
/// data.
Centered center_exactly(Graph& graph, ValueId x, const Dims& axes, ValueId eps) {
  const ValueId average = mean(graph, x, axes);
  const ValueId roughly_centered = sub(graph, x, average);
  const ValueId error = mean(graph, roughly_centered, axes);
  const ValueId squares = mean(graph, mul(graph, roughly_centered, roughly_centered), axes);
  const ValueId variance = graph.add(Opcode::Relu, {sub(graph, squares, mul(graph, error, error))});
  return {sub(graph, roughly_centered, error),
          {add(graph, average, error), reciprocal_deviation(graph, variance, eps)},
          variance};
}

ValueId standardize(Graph& graph, ValueId x, const Moments& moments) {
  return mul(graph, sub(graph, x, moments.mean), moments.rstd);
}

/// Multiplies the two factors of a channel first, which saves a product for each element.
ValueId scale_channels(Graph& graph, ValueId centered, ValueId rstd, const Affine& affine) {
  return add(graph, mul(graph, centered, mul(graph, rstd, affine.weight)), affine.bias);
}

/// Nonzero at each target's class, unless the target is ignored.
ValueId is_target(Graph& graph, const Dims& shape, const LossTargets& targets) {
  if (shape.size() < 2) throw std::invalid_argument("a loss needs its classes along axis 1");
  Dims along(shape.size(), 1);
  along[1] = shape[1];
  const ValueId ignore = graph.constant(static_cast<double>(targets.ignore_index));
  const ValueId ignored = graph.add(Opcode::Eq, {targets.classes, ignore});
  const ValueId wanted = graph.add(Opcode::Where, {ignored, graph.constant(-1), targets.classes});
  const ValueId position =
      graph.add(Opcode::Iota, {}, {{"axis", Dims{1}}}, {contiguous(along)}).front();
  return graph.add(Opcode::Eq, {position, wanted});
}

/// For each target: 0, or NaN if it is neither a class nor ignored.
ValueId zero_if_valid(Graph& graph, const Dims& shape, const LossTargets& targets) {
  const ValueId zero = graph.constant(0);
  const ValueId last = graph.constant(static_cast<double>(shape[1] - 1));
  const ValueId ignore = graph.constant(static_cast<double>(targets.ignore_index));
  const ValueId nearest = graph.add(Opcode::Hardtanh, {targets.classes, zero, last});
  const ValueId is_class = graph.add(Opcode::Eq, {targets.classes, nearest});
  const ValueId valid = add(graph, is_class, graph.add(Opcode::Eq, {targets.classes, ignore}));
  return graph.add(Opcode::Where,
                   {valid, zero, graph.constant(std::numeric_limits<double>::quiet_NaN())});
}

/// The weighted `value` at each target's class, and 0 elsewhere. It selects instead of multiplying,
/// because 0 × −inf would be NaN.
ValueId at_targets(Graph& graph, ValueId hit, ValueId value, const Dims& shape,
                   const LossTargets& targets) {
  const ValueId weighted = mul(graph, value, targets.weight);
  return graph.add(Opcode::Where, {hit, weighted, zero_if_valid(graph, shape, targets)});
}

}  // namespace

ValueId typed_pointwise(Graph& graph, Opcode op, std::vector<ValueId> operands, DType dtype) {
  const ValueId result = graph.add(op, std::move(operands));
  graph.values[result].type.dtype = dtype;
  return result;
}

ValueId cast(Graph& graph, ValueId x, DType dtype) {
  return graph.type(x).dtype == dtype ? x : typed_pointwise(graph, Opcode::Copy, {x}, dtype);
}

ValueId take(Graph& graph, ValueId x, ValueId indices, std::int64_t axis) {
  return graph.add(Opcode::Take, {x, indices}, {{"axis", Dims{axis}}});
}

ValueId uniform(Graph& graph, ValueId seed, const Dims& shape) {
  return graph.add(Opcode::Uniform, {reshape(graph, seed, {})}, {}, {contiguous(shape)}).front();
}

ValueId sum(Graph& graph, ValueId x, const Dims& axes) {
  return graph.add(Opcode::Sum, {x}, {{"axes", axes}});
}

ValueId mean(Graph& graph, ValueId x, const Dims& axes) {
  const ValueId total = sum(graph, x, axes);
  return divide(graph, total, terms(graph, x, total));
}

ValueId softmax(Graph& graph, ValueId x, std::int64_t axis) {
  const ValueId power = graph.add(Opcode::Exp, {subtract_max(graph, x, axis)});
  return mul(graph, power, graph.add(Opcode::Reciprocal, {sum(graph, power, {axis})}));
}

ValueId log_softmax(Graph& graph, ValueId x, std::int64_t axis) {
  const ValueId shifted = subtract_max(graph, x, axis);
  return sub(graph, shifted,
             graph.add(Opcode::Log, {sum(graph, graph.add(Opcode::Exp, {shifted}), {axis})}));
}

ValueId softmax_backward(Graph& graph, ValueId dy, ValueId y, std::int64_t axis) {
  return mul(graph, sub(graph, dy, sum(graph, mul(graph, dy, y), {axis})), y);
}

ValueId log_softmax_backward(Graph& graph, ValueId dy, ValueId y, std::int64_t axis) {
  const ValueId total = sum(graph, dy, {axis});
  return sub(graph, dy, mul(graph, graph.add(Opcode::Exp, {y}), total));
}

Normalized batch_norm(Graph& graph, ValueId x, const Affine& affine, ValueId eps) {
  const Centered centered = center(graph, x, other_axes(graph, x, {1}), eps);
  return {scale_channels(graph, centered.x, centered.moments.rstd, affine), centered.moments,
          centered.variance};
}

RunningStats update_running_stats(Graph& graph, const Normalized& batch,
                                  const RunningStats& running, ValueId momentum) {
  const double count = terms(graph, batch.y, batch.variance);
  const ValueId unbiased = scale(graph, batch.variance, count / (count - 1));
  return {graph.add(Opcode::Lerp, {running.mean, batch.moments.mean, momentum}),
          graph.add(Opcode::Lerp, {running.variance, unbiased, momentum})};
}

ValueId batch_norm_inference(Graph& graph, ValueId x, const Affine& affine,
                             const RunningStats& running, ValueId eps) {
  const ValueId rstd = reciprocal_deviation(graph, running.variance, eps);
  return scale_channels(graph, sub(graph, x, running.mean), rstd, affine);
}

BatchNormGradients batch_norm_backward(Graph& graph, ValueId dy, ValueId x, OptionalValue weight,
                                       const Moments& moments) {
  const Dims axes = other_axes(graph, x, {1});
  const ValueId centered = sub(graph, x, moments.mean);
  const ValueId dbias = sum(graph, dy, axes);
  const ValueId dweight = mul(graph, sum(graph, mul(graph, dy, centered), axes), moments.rstd);
  const double count = terms(graph, x, dbias);
  const ValueId slope = scale(graph, mul(graph, dweight, moments.rstd), 1 / count);
  const ValueId demeaned = sub(graph, dy, divide(graph, dbias, count));
  const ValueId residual = sub(graph, demeaned, mul(graph, centered, slope));
  return {scale_channels(graph, residual, moments.rstd, {weight}), {dweight, dbias}};
}

BatchNormGradients batch_norm_inference_backward(Graph& graph, ValueId dy, ValueId x,
                                                 OptionalValue weight, const RunningStats& running,
                                                 ValueId eps) {
  const Dims axes = other_axes(graph, x, {1});
  const ValueId rstd = reciprocal_deviation(graph, running.variance, eps);
  const ValueId projection = sum(graph, mul(graph, dy, sub(graph, x, running.mean)), axes);
  return {scale_channels(graph, dy, rstd, {weight}),
          {mul(graph, projection, rstd), sum(graph, dy, axes)}};
}

Normalized layer_norm(Graph& graph, ValueId x, const Dims& axes, const Affine& affine,
                      ValueId eps) {
  const Centered centered = center_exactly(graph, x, axes, eps);
  const ValueId standard = mul(graph, centered.x, centered.moments.rstd);
  return {add(graph, mul(graph, standard, affine.weight), affine.bias), centered.moments,
          centered.variance};
}

ValueId layer_norm_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                            OptionalValue weight, const Moments& moments) {
  const ValueId standard = standardize(graph, x, moments);
  const ValueId weighted = mul(graph, dy, weight);
  const ValueId demeaned = sub(graph, weighted, mean(graph, weighted, axes));
  const ValueId slope = mean(graph, mul(graph, weighted, standard), axes);
  return mul(graph, sub(graph, demeaned, mul(graph, standard, slope)), moments.rstd);
}

AffineGradients layer_norm_affine_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                                           const Moments& moments) {
  const Dims others = other_axes(graph, x, axes);
  return {sum(graph, mul(graph, dy, standardize(graph, x, moments)), others),
          sum(graph, dy, others)};
}

RmsNormalized rms_norm(Graph& graph, ValueId x, const Dims& axes, OptionalValue weight,
                       ValueId eps) {
  const ValueId rstd = reciprocal_deviation(graph, mean(graph, mul(graph, x, x), axes), eps);
  return {mul(graph, mul(graph, x, rstd), weight), rstd};
}

ValueId rms_norm_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                          OptionalValue weight, ValueId rstd) {
  const ValueId standard = mul(graph, x, rstd);
  const ValueId weighted = mul(graph, dy, weight);
  const ValueId slope = mean(graph, mul(graph, weighted, standard), axes);
  return mul(graph, sub(graph, weighted, mul(graph, standard, slope)), rstd);
}

ValueId rms_norm_weight_backward(Graph& graph, ValueId dy, ValueId x, const Dims& axes,
                                 ValueId rstd) {
  return sum(graph, mul(graph, dy, mul(graph, x, rstd)), other_axes(graph, x, axes));
}

Loss nll_loss(Graph& graph, ValueId log_probabilities, const LossTargets& targets) {
  const Dims shape = graph.type(log_probabilities).shape;
  const ValueId hit = is_target(graph, shape, targets);
  const Dims axes =
      targets.reduction == LossReduction::None ? Dims{1} : other_axes(graph, log_probabilities, {});
  const ValueId negated = graph.add(Opcode::Neg, {log_probabilities});
  const ValueId total = sum(graph, at_targets(graph, hit, negated, shape, targets), axes);
  const ValueId weight = sum(graph, mul(graph, hit, targets.weight), axes);
  return {
      targets.reduction == LossReduction::Mean ? graph.add(Opcode::Div, {total, weight}) : total,
      weight};
}

ValueId nll_loss_backward(Graph& graph, ValueId dloss, const Dims& shape,
                          const LossTargets& targets, OptionalValue total_weight) {
  ValueId each = graph.add(Opcode::Neg, {dloss});
  if (targets.reduction == LossReduction::Mean) {
    if (!total_weight) throw std::invalid_argument("the gradient of a mean loss needs its weight");
    each = graph.add(Opcode::Div, {each, *total_weight});
  }
  return at_targets(graph, is_target(graph, shape, targets), each, shape, targets);
}

}  // namespace aoe::graph
