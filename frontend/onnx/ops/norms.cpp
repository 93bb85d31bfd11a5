// Normalisations.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/decompositions/window.h"
#include "frontend/onnx/node_context.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

ValueId epsilon(NodeContext& op) { return op.builder.number(op.real("epsilon", 1e-5)); }

/// Statistics are always computed in float32, which is precise enough for every stash type but
/// float64.
void check_stash_type(NodeContext& op) {
  const ElementType type = op.integer("stash_type", kFloat);
  require(type != kDouble, "its stash_type is float64, which is not supported");
}

Dims shape_with_channels(NodeContext& op) {
  Dims shape = op.builder.shape(op.float_input(0));
  require(shape.size() >= 2, "its input needs a batch axis and a channel axis");
  return shape;
}

ValueId per_channel(NodeContext& op, std::size_t index) {
  const Dims shape = shape_with_channels(op);
  const ValueId list = op.float_input(index);
  require(
      op.builder.shape(list) == Dims{shape[1]},
      fmt::format("its input {} must have one number for each of {} channels", index, shape[1]));
  return op.builder.along(list, 1, shape.size());
}

void batch_normalization(NodeContext& op) {
  ModelBuilder& b = op.builder;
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
    return b.reshape(b.map(Opcode::Lerp, {fresh, old, b.number(momentum)}), {b.elements(old)});
  };
  op.output(batch.y);
  op.output(updated(batch.moments.mean, running.mean));
  op.output(updated(batch.variance, running.variance));
}

void instance_normalization(NodeContext& op) {
  const Dims axes = axis_range(2, shape_with_channels(op).size());
  const graph::Affine affine{per_channel(op, 1), per_channel(op, 2)};
  op.output(graph::layer_norm(op.graph, op.input(0), axes, affine, epsilon(op)).y);
}

void group_normalization(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const Dims shape = shape_with_channels(op);
  const std::int64_t groups = op.integer("num_groups");
  require(groups > 0 && shape[1] % groups == 0, "its groups do not divide its channels");
  check_stash_type(op);
  const std::int64_t each = shape[1] / groups;
  // Before opset 21 there is one scale for each group, and from then on one for each channel.
  const Dims factors{1, groups, op.opset < 21 ? 1 : each, 1};
  const graph::Affine affine{b.reshape(op.float_input(1), factors),
                             b.reshape(op.float_input(2), factors)};
  const ValueId x = b.reshape(op.input(0), {shape[0], groups, each, product(shape, 2)});
  op.output(b.reshape(graph::layer_norm(op.graph, x, {2, 3}, affine, epsilon(op)).y, shape));
}

Dims trailing_axes(NodeContext& op) {
  check_stash_type(op);
  const std::size_t rank = op.builder.rank(op.float_input(0));
  return axis_range(wrap_axis(op.integer("axis", -1), rank), rank);
}

ValueId per_feature(NodeContext& op, std::size_t index) {
  const Dims shape = op.builder.shape(op.input(0));
  require(broadcast_shapes(shape, op.builder.shape(op.float_input(index))) == shape,
          "its scale and bias must broadcast to its input");
  return op.builder.with_rank(op.input(index), shape.size());
}

void layer_normalization(NodeContext& op) {
  const Dims axes = trailing_axes(op);
  graph::Affine affine{per_feature(op, 1)};
  if (op.has(2)) affine.bias = per_feature(op, 2);
  const graph::Normalized norm =
      graph::layer_norm(op.graph, op.input(0), axes, affine, epsilon(op));
  for (const ValueId result : {norm.y, norm.moments.mean, norm.moments.rstd}) op.output(result);
}

void rms_normalization(NodeContext& op) {
  const Dims axes = trailing_axes(op);
  const ValueId weight = per_feature(op, 1);
  op.output(graph::rms_norm(op.graph, op.input(0), axes, weight, epsilon(op)).y);
}

void mean_variance_normalization(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.float_input(0);
  Dims axes = wrap_axes(op.integers("axes", Dims{0, 2, 3}), b.rank(x));
  if (axes.empty()) axes = axis_range(0, b.rank(x));
  std::ranges::sort(axes);
  // The second mean removes the first one's rounding error, which the division would magnify to ±1
  // where all values are equal.
  const ValueId rough = b.map(Opcode::Sub, {x, graph::mean(op.graph, x, axes)});
  const ValueId centered = b.map(Opcode::Sub, {rough, graph::mean(op.graph, rough, axes)});
  const ValueId variance = graph::mean(op.graph, b.map(Opcode::Mul, {centered, centered}), axes);
  const ValueId deviation =
      b.map(Opcode::Add, {b.map(Opcode::Sqrt, {variance}), b.number(op.real("epsilon", 1e-9))});
  op.output(b.map(Opcode::Div, {centered, deviation}));
}

void lp_normalization(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.float_input(0);
  const std::int64_t p = op.integer("p", 2);
  require(p == 1 || p == 2, "its attribute p must be 1 or 2");
  const Dims axes{wrap_axis(op.integer("axis", -1), b.rank(x))};
  ValueId norm =
      graph::sum(op.graph, p == 1 ? b.map(Opcode::Abs, {x}) : b.map(Opcode::Mul, {x, x}), axes);
  if (p == 2) norm = b.map(Opcode::Sqrt, {norm});
  op.output(b.map(Opcode::Where, {norm, b.map(Opcode::Div, {x, norm}), b.number(0)}));
}

/// The mean square over neighbouring channels is an average pooling along them.
void local_response_normalization(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const Dims shape = shape_with_channels(op);
  const std::int64_t size = op.integer("size");
  require(size > 0, "its size must be positive");
  const ValueId x = op.input(0);
  const Dims image{shape[0], 1, shape[1], product(shape, 2)};
  const graph::Attributes window = frontend::pool_attributes(
      {{.size = size, .before = (size - 1) / 2, .after = size / 2}, {}}, true);
  const ValueId squares = b.reshape(b.map(Opcode::Mul, {x, x}), image);
  const ValueId mean =
      op.graph.add(Opcode::AvgPool, {squares}, window, {graph::contiguous(image)})[0];
  const ValueId scaled =
      b.map(Opcode::Mul, {b.reshape(mean, shape), b.number(op.real("alpha", 1e-4))});
  const ValueId base = b.map(Opcode::Add, {scaled, b.number(op.real("bias", 1))});
  op.output(b.map(Opcode::Mul, {x, b.map(Opcode::Pow, {base, b.number(-op.real("beta", 0.75))})}));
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
