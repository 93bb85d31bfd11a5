// Sums, means, softmax and the loss.
#include <algorithm>
#include <limits>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "graph/composites.h"

namespace aoe::aten {
namespace {

void reduce(CallBuilder& b, ValueId (*reduction)(Graph&, ValueId, const Dims&)) {
  require(!b.has("dtype") || b.text("dtype") == "torch.float32", "it changes the dtype");
  const TensorType x = b.tensor("self");
  require(x.rank() > 0, "it reduces a single number");
  Dims axes = b.has("dim") ? b.integers("dim") : Dims{};
  axes = axes.empty() ? graph::all_axes(x.rank()) : frontend::wrap_axes(axes, x.rank());
  std::ranges::sort(axes);

  Graph& g = b.part();
  const ValueId y = reduction(g, b.read("self", x), axes);
  const TensorType kept = laid_out(g.type(y).shape, false);
  Dims shape = kept.shape;
  if (!b.has("keepdim") || !b.flag("keepdim")) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  }
  b.result(0, laid_out(shape, false), y, kept.strides);
}

void softmax(CallBuilder& b, ValueId (*chain)(Graph&, ValueId, std::int64_t)) {
  require(!b.flag("half_to_float") || (b.on_cuda() && b.widened()));
  const TensorType x = b.tensor("self");
  Graph& g = b.part();
  const ValueId y = chain(g, b.read("self", x), wrap_axis(b.integer("dim"), x.rank()));
  b.result(0, laid_out(x.shape, false), y);
}

/// Attention with dropout calls this. A row that is all -inf gives zeros. Clamping the sum changes
/// no other row, whose sum is at least 1.
void safe_softmax(CallBuilder& b) {
  require(!b.has("dtype") || b.text("dtype") == "torch.float32", "it changes the dtype");
  const TensorType type = b.tensor("self");
  require(is_contiguous(type), "its input is not contiguous");
  Graph& g = b.part();
  const ValueId x = b.read("self", type);
  const Dims axes{wrap_axis(b.integer("dim"), type.rank())};
  const ValueId most = g.add(Opcode::Maximum, {g.add(Opcode::Amax, {x}, {{"axes", axes}}),
                                               g.constant(std::numeric_limits<float>::lowest())});
  const ValueId power = g.add(Opcode::Exp, {g.add(Opcode::Sub, {x, most})});
  const ValueId total = g.add(Opcode::Maximum, {graph::sum(g, power, axes), g.constant(1)});
  b.result(0, laid_out(type.shape, false),
           g.add(Opcode::Mul, {power, g.add(Opcode::Reciprocal, {total})}));
}

void softmax_backward(CallBuilder& b, ValueId (*chain)(Graph&, ValueId, ValueId, std::int64_t)) {
  require(b.text("input_dtype") == "torch.float32", "it changes the dtype");
  const TensorType type = b.tensor("grad_output");
  Graph& g = b.part();
  const ValueId dy = b.read("grad_output", type);
  const ValueId y = b.read("output", b.shaped("output", type.shape));
  const ValueId dx = chain(g, dy, y, wrap_axis(b.integer("dim"), type.rank()));
  b.result(0, laid_out(type.shape, false), dx);
}

TensorType column(const TensorType& vector) {
  return {vector.dtype, {vector.shape[0], 1}, {vector.strides[0], 0}};
}

graph::LossTargets read_targets(CallBuilder& b, const TensorType& scores) {
  require(!b.on_cuda(), kUncheckedIndex);
  require(scores.rank() == 2, "its scores are not a matrix");
  const TensorType classes = b.tensor("target", graph::DType::Int64);
  const std::int64_t reduction = b.integer("reduction");
  require(classes.shape == Dims{scores.shape[0]} && reduction >= 0 && reduction <= 2);
  graph::LossTargets targets{b.read("target", column(classes))};
  if (b.has("weight")) {
    targets.weight = b.read("weight", with_rank(b.shaped("weight", {scores.shape[1]}), 2));
  }
  targets.ignore_index = b.integer("ignore_index");
  require(std::abs(targets.ignore_index) < 1 << 24, "its ignore_index is too large");
  targets.reduction = static_cast<graph::LossReduction>(reduction);
  return targets;
}

void nll_loss(CallBuilder& b) {
  const TensorType scores = b.tensor("self");
  Graph& g = b.part();
  const ValueId x = b.read("self", scores);
  const graph::LossTargets targets = read_targets(b, scores);
  require(targets.reduction != graph::LossReduction::None, "it is a gather, not a reduction");
  const graph::Loss loss = graph::nll_loss(g, x, targets);
  b.result(0, {}, loss.loss, {0, 0});
  b.result(1, {}, loss.total_weight, {0, 0});
  b.lowering().nan_means_bad_index = true;
}

void nll_loss_backward(CallBuilder& b) {
  const TensorType scores = b.tensor("self");
  Graph& g = b.part();
  const graph::LossTargets targets = read_targets(b, scores);
  const ValueId dloss =
      b.read("grad_output", targets.reduction == graph::LossReduction::None
                                ? column(b.shaped("grad_output", {scores.shape[0]}))
                                : b.shaped("grad_output", {}));
  const TensorType weight = b.shaped("total_weight", {});
  graph::OptionalValue total;
  if (targets.reduction == graph::LossReduction::Mean) total = b.read("total_weight", weight);
  b.result(0, laid_out(scores.shape, false),
           graph::nll_loss_backward(g, dloss, scores.shape, targets, total));
  b.lowering().nan_means_bad_index = true;
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules["aten.sum.default"] = [](CallBuilder& b) { reduce(b, graph::sum); };
  rules["aten.sum.dim_IntList"] = rules["aten.sum.default"];
  rules["aten.mean.default"] = [](CallBuilder& b) { reduce(b, graph::mean); };
  rules["aten.mean.dim"] = rules["aten.mean.default"];
  rules["aten._softmax.default"] = [](CallBuilder& b) { softmax(b, graph::softmax); };
  rules["aten._log_softmax.default"] = [](CallBuilder& b) { softmax(b, graph::log_softmax); };
  rules["aten._safe_softmax.default"] = safe_softmax;
  rules["aten._softmax_backward_data.default"] = [](CallBuilder& b) {
    softmax_backward(b, graph::softmax_backward);
  };
  rules["aten._log_softmax_backward_data.default"] = [](CallBuilder& b) {
    softmax_backward(b, graph::log_softmax_backward);
  };
  rules["aten.nll_loss_forward.default"] = nll_loss;
  rules["aten.nll_loss_backward.default"] = nll_loss_backward;
}

}  // namespace aoe::aten
