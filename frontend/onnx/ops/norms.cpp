// Normalisations.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/onnx/ops/layout.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

ValueId epsilon(Op& op) { return op.draft.number(op.real("epsilon", 1e-5)); }

/// Statistics are always computed in float32, which no stash type but float64 exceeds.
void check_stash_type(Op& op) {
  const ElementType type = op.integer("stash_type", kFloat);
  require(type != kDouble, "its stash_type is float64, which is not supported");
}

Dims channeled_shape(Op& op) {
  Dims shape = op.draft.shape(op.float_input(0));
  require(shape.size() >= 2, "its input needs a batch axis and a channel axis");
  return shape;
}

ValueId per_channel(Op& op, std::size_t index) {
  const Dims shape = channeled_shape(op);
  const ValueId list = op.float_input(index);
  require(
      op.draft.shape(list) == Dims{shape[1]},
      fmt::format("its input {} must have one number for each of {} channels", index, shape[1]));
  return op.draft.along(list, 1, shape.size());
}

void batch_normalization(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.float_input(0);
  const graph::Affine affine{per_channel(op, 1), per_channel(op, 2)};
  const graph::RunningStats running{per_channel(op, 3), per_channel(op, 4)};
  const double momentum = op.real("momentum", 0.9);
  require(op.opset >= 9 || op.flag("spatial", true), "its attribute spatial must be 1");
  if (op.opset < 14 || !op.flag("training_mode")) {
    return op.output(graph::batch_norm_inference(op.graph, x, affine, running, epsilon(op)));
  }
  const graph::Normalized batch = graph::batch_norm(op.graph, x, affine, epsilon(op));
  const auto updated = [&](ValueId fresh, ValueId old) {
    return d.reshape(d.map(Opcode::Lerp, {fresh, old, d.number(momentum)}), {d.elements(old)});
  };
  op.output(batch.y);
  op.output(updated(batch.moments.mean, running.mean));
  op.output(updated(batch.variance, running.variance));
}

void instance_normalization(Op& op) {
  const Dims axes = axis_range(2, channeled_shape(op).size());
  const graph::Affine affine{per_channel(op, 1), per_channel(op, 2)};
  op.output(graph::layer_norm(op.graph, op.input(0), axes, affine, epsilon(op)).y);
}

void group_normalization(Op& op) {
  Draft& d = op.draft;
  const Dims shape = channeled_shape(op);
  const std::int64_t groups = op.integer("num_groups");
  require(groups > 0 && shape[1] % groups == 0, "its groups do not divide its channels");
  check_stash_type(op);
  const std::int64_t each = shape[1] / groups;
  // Before opset 21 a group has one scale, and since then each channel.
  const Dims factors{1, groups, op.opset < 21 ? 1 : each, 1};
  const graph::Affine affine{d.reshape(op.float_input(1), factors),
                             d.reshape(op.float_input(2), factors)};
  const ValueId x = d.reshape(op.input(0), {shape[0], groups, each, product(shape, 2)});
  op.output(d.reshape(graph::layer_norm(op.graph, x, {2, 3}, affine, epsilon(op)).y, shape));
}

Dims trailing_axes(Op& op) {
  check_stash_type(op);
  const std::size_t rank = op.draft.rank(op.float_input(0));
  return axis_range(axis_of(op.integer("axis", -1), rank), rank);
}

ValueId per_feature(Op& op, std::size_t index) {
  const Dims shape = op.draft.shape(op.input(0));
  require(broadcast_shapes(shape, op.draft.shape(op.float_input(index))) == shape,
          "its scale and bias must broadcast to its input");
  return op.draft.raised(op.input(index), shape.size());
}

void layer_normalization(Op& op) {
  const Dims axes = trailing_axes(op);
  graph::Affine affine{per_feature(op, 1)};
  if (op.has(2)) affine.bias = per_feature(op, 2);
  const graph::Normalized norm =
      graph::layer_norm(op.graph, op.input(0), axes, affine, epsilon(op));
  for (const ValueId result : {norm.y, norm.moments.mean, norm.moments.rstd}) op.output(result);
}

void rms_normalization(Op& op) {
  const Dims axes = trailing_axes(op);
  const ValueId weight = per_feature(op, 1);
  op.output(graph::rms_norm(op.graph, op.input(0), axes, weight, epsilon(op)).y);
}

void mean_variance_normalization(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.float_input(0);
  Dims axes = axes_of(op.integers("axes", Dims{0, 2, 3}), d.rank(x));
  if (axes.empty()) axes = axis_range(0, d.rank(x));
  std::ranges::sort(axes);
  // The second mean removes the first one's rounding error, which the division would magnify to ±1
  // where all values are equal.
  const ValueId rough = d.map(Opcode::Sub, {x, graph::mean(op.graph, x, axes)});
  const ValueId centered = d.map(Opcode::Sub, {rough, graph::mean(op.graph, rough, axes)});
  const ValueId variance = graph::mean(op.graph, d.map(Opcode::Mul, {centered, centered}), axes);
  const ValueId deviation =
      d.map(Opcode::Add, {d.map(Opcode::Sqrt, {variance}), d.number(op.real("epsilon", 1e-9))});
  op.output(d.map(Opcode::Div, {centered, deviation}));
}

void lp_normalization(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.float_input(0);
  const std::int64_t p = op.integer("p", 2);
  require(p == 1 || p == 2, "its attribute p must be 1 or 2");
  const Dims axes{axis_of(op.integer("axis", -1), d.rank(x))};
  ValueId norm =
      graph::sum(op.graph, p == 1 ? d.map(Opcode::Abs, {x}) : d.map(Opcode::Mul, {x, x}), axes);
  if (p == 2) norm = d.map(Opcode::Sqrt, {norm});
  op.output(d.map(Opcode::Where, {norm, d.map(Opcode::Div, {x, norm}), d.number(0)}));
}

/// The mean square over neighbouring channels is an average pooling along them.
void local_response_normalization(Op& op) {
  Draft& d = op.draft;
  const Dims shape = channeled_shape(op);
  const std::int64_t size = op.integer("size");
  require(size > 0, "its size must be positive");
  const ValueId x = op.input(0);
  const Dims image{shape[0], 1, shape[1], product(shape, 2)};
  const graph::Attributes window{{"size", Dims{size, 1}},
                                 {"stride", Dims{1, 1}},
                                 {"dilation", Dims{1, 1}},
                                 {"pad", Dims{(size - 1) / 2, 0}},
                                 {"counted", Dims{(size - 1) / 2, 0, size / 2, 0}}};
  const ValueId squares = d.reshape(d.map(Opcode::Mul, {x, x}), image);
  const ValueId mean =
      op.graph.add(Opcode::AvgPool, {squares}, window, {graph::contiguous(image)})[0];
  const ValueId scaled =
      d.map(Opcode::Mul, {d.reshape(mean, shape), d.number(op.real("alpha", 1e-4))});
  const ValueId base = d.map(Opcode::Add, {scaled, d.number(op.real("bias", 1))});
  op.output(d.map(Opcode::Mul, {x, d.map(Opcode::Pow, {base, d.number(-op.real("beta", 0.75))})}));
}

}  // namespace

void add_norm_rules(Rules& rules) {
  rules["BatchNormalization"] = {batch_normalization};
  rules["GroupNormalization"] = {group_normalization};
  rules["InstanceNormalization"] = {instance_normalization};
  rules["LRN"] = {local_response_normalization};
  rules["LayerNormalization"] = {layer_normalization};
  rules["LpNormalization"] = {lp_normalization};
  rules["MeanVarianceNormalization"] = {mean_variance_normalization};
  rules["RMSNormalization"] = {rms_normalization};
}

}  // namespace aoe::onnx
