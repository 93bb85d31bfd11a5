// Finds softmax(q kᵀ · scale + mask) v by walking back from the second matmul. No value between the
// matmuls may have another reader, because the fused kernel never stores them.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/analysis/attention.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Limits the number of nodes between the matmuls, and so the depth of the recursion.
constexpr int kMaxSteps = 32;

/// The operands of `attention`. See `graph/analysis/attention.h`.
struct Scores {
  ValueId q = 0;
  ValueId keys_transposed = 0;
  double scale = 1;
  std::optional<ValueId> mask;
  std::optional<ValueId> fill;
  Dims full_shape;  ///< The shape that the mask and the fill broadcast to.

  [[nodiscard]] bool is_masked() const { return mask || fill; }
};

bool is_float32(Rewriter& rewriter, ValueId id) {
  return rewriter.graph.type(id).dtype == DType::Float32;
}

/// Looks through a view that only regroups the batch axes.
ValueId skip_batch_reshape(Rewriter& rewriter, ValueId id, std::size_t uses = 1) {
  const auto node = rewriter.exclusive_producer(id, Opcode::View, uses);
  if (!node) return id;
  const Dims shape = rewriter.shape(id);
  const Dims from = rewriter.shape(node->inputs[0]);
  const bool regroups =
      view_of(rewriter.graph, *node) == row_major(shape) && from.size() >= 2 && shape.size() >= 2 &&
      std::equal(shape.end() - 2, shape.end(), from.end() - 2) &&
      rewriter.graph.type(id).elements() == rewriter.graph.type(node->inputs[0]).elements();
  return regroups ? node->inputs[0] : id;
}

/// If the node multiplies or divides by a literal, folds the literal into `scale` and returns the
/// other operand. Only a moderate positive factor can be moved across a sum or a mask without
/// overflow or a change of sign.
std::optional<ValueId> strip_scale(Rewriter& rewriter, const Node& node, double& scale) {
  const auto moderate = [](double factor) { return factor >= 0x1p-20 && factor <= 0x1p12; };
  if (node.op != Opcode::Mul && node.op != Opcode::Div) return std::nullopt;
  for (std::size_t side = node.op == Opcode::Div ? 1 : 0; side < 2; ++side) {
    const auto number = rewriter.literal(node.inputs[side]);
    const ValueId other = node.inputs[1 - side];
    if (!number || rewriter.shape(other) != rewriter.shape(node.outputs[0]) ||
        !is_float32(rewriter, other) || !is_float32(rewriter, node.outputs[0]))
      continue;
    const double combined = node.op == Opcode::Div ? scale / *number : scale * *number;
    if (!moderate(combined)) continue;
    scale = combined;
    return other;
  }
  return std::nullopt;
}

/// Strips the literal factors from `id`, looking through views, and folds them into `scale`.
ValueId strip_scales(Rewriter& rewriter, ValueId id, double& scale, int steps = 0) {
  const auto node = steps < kMaxSteps ? rewriter.exclusive_producer(id) : std::nullopt;
  if (!node) return id;
  if (const auto bare = strip_scale(rewriter, *node, scale)) {
    return strip_scales(rewriter, *bare, scale, steps + 1);
  }
  if (node->op != Opcode::View) return id;
  const ValueId bare = strip_scales(rewriter, node->inputs[0], scale, steps + 1);
  return bare == node->inputs[0] ? id : view(rewriter.graph, bare, view_of(rewriter.graph, *node));
}

/// The operand of a softmax along the last axis, in the form that `composites.h` builds.
std::optional<ValueId> softmax_operand(Rewriter& rewriter, ValueId id, std::size_t uses) {
  const Dims last{std::ssize(rewriter.shape(id)) - 1};
  const auto reduces = [&](ValueId value, Opcode op, ValueId operand) {
    const auto node = rewriter.exclusive_producer(value, op);
    return node && node->inputs[0] == operand && node->ints("axes") == last;
  };
  const auto product = rewriter.exclusive_producer(id, Opcode::Mul, uses);
  if (!product || !is_float32(rewriter, id)) return std::nullopt;
  const auto power = rewriter.exclusive_producer(product->inputs[0], Opcode::Exp, 2);
  const auto inverse = rewriter.exclusive_producer(product->inputs[1], Opcode::Reciprocal);
  if (!power || !inverse || !reduces(inverse->inputs[0], Opcode::Sum, product->inputs[0]))
    return std::nullopt;
  const auto shifted = rewriter.exclusive_producer(power->inputs[0], Opcode::Sub);
  if (!shifted || !reduces(shifted->inputs[1], Opcode::Amax, shifted->inputs[0]))
    return std::nullopt;
  for (const ValueId step : {product->inputs[0], product->inputs[1], inverse->inputs[0],
                             power->inputs[0], shifted->inputs[1]}) {
    if (!is_float32(rewriter, step)) return std::nullopt;
  }
  return shifted->inputs[0];
}

struct Softmax {
  std::optional<ValueId> operand;
  SoftmaxKind kind = SoftmaxKind::Plain;
};

/// Looks through `where(isnan(p), 0, p)`, with which exporters zero the rows that are all masked.
Softmax find_softmax(Rewriter& rewriter, ValueId weights) {
  const auto guard = rewriter.exclusive_producer(weights, Opcode::Where);
  if (!guard) return {softmax_operand(rewriter, weights, 1)};
  const auto test = rewriter.exclusive_producer(guard->inputs[0], Opcode::Isnan);
  if (!test || test->inputs[0] != guard->inputs[2] || rewriter.literal(guard->inputs[1]) != 0 ||
      !is_float32(rewriter, weights))
    return {};
  return {softmax_operand(rewriter, guard->inputs[2], 2), SoftmaxKind::ZeroIfNan};
}

/// `scale` is the factor that the nodes after `id` apply.
std::optional<Scores> find_scores(Rewriter& rewriter, ValueId id, double scale, int steps);

/// Makes a mask that broadcasts to scores of the shape `from` broadcast to `to`, which groups the
/// same batch into other axes.
ValueId regrouped(Graph& graph, ValueId mask, Dims from, Dims to) {
  const Dims own = graph.type(mask).shape;
  for (Dims* shape : {&from, &to}) std::copy(own.end() - 2, own.end(), shape->end() - 2);
  return reshape(graph, expand(graph, mask, from), to);
}

/// Matches operand `side` of a masking node as the scores.
std::optional<Scores> scores_to_mask(Rewriter& rewriter, const Node& node, std::size_t side,
                                     double scale, int steps) {
  const Dims full_shape = rewriter.shape(node.outputs[0]);
  if (rewriter.shape(node.inputs[side]) != full_shape) return std::nullopt;
  auto scores = find_scores(rewriter, node.inputs[side], scale, steps + 1);
  if (!scores || (full_shape.size() > 4 && !scores->is_masked())) return std::nullopt;
  // Swin adds a bias for each head, and then splits the batch to add a mask for each window.
  for (std::optional<ValueId>* mask : {&scores->mask, &scores->fill}) {
    if (*mask && scores->full_shape != full_shape)
      *mask = regrouped(rewriter.graph, **mask, scores->full_shape, full_shape);
  }
  scores->full_shape = full_shape;
  return scores;
}

std::optional<Scores> match_added_mask(Rewriter& rewriter, const Node& node, double scale,
                                       int steps) {
  Graph& graph = rewriter.graph;
  for (std::size_t side = 0; side < 2; ++side) {
    ValueId mask = node.inputs[1 - side];
    const bool zero = rewriter.literal(mask) == 0;
    if (!zero && (graph.type(mask).rank() == 0 || !is_float32(rewriter, mask))) continue;
    auto scores = scores_to_mask(rewriter, node, side, scale, steps);
    if (!scores) continue;
    if (zero) return scores;
    if (scale != 1) mask = graph.add(Opcode::Mul, {mask, graph.constant(scale)});
    scores->mask = scores->mask ? graph.add(Opcode::Add, {*scores->mask, mask}) : mask;
    return scores;
  }
  return std::nullopt;
}

/// A `where` or `masked_fill` that replaces some scores by a number. Adding that number instead
/// would let a NaN or an infinity among those scores through.
std::optional<Scores> match_selected_mask(Rewriter& rewriter, const Node& node, double scale,
                                          int steps) {
  Graph& graph = rewriter.graph;
  const bool is_where = node.op == Opcode::Where;
  if (graph.type(node.inputs[is_where ? 0 : 1]).rank() == 0) return std::nullopt;
  const bool inverted = is_where && rewriter.literal(node.inputs[1]).has_value();
  const std::size_t filler = inverted ? 1 : 2;
  const std::size_t kept = is_where ? 3 - filler : 0;
  const double number = rewriter.literal(node.inputs[filler]).value_or(0) * scale;
  // A fill of zero would keep the score.
  if (std::abs(number) < std::numeric_limits<float>::min()) return std::nullopt;
  auto scores = scores_to_mask(rewriter, node, kept, scale, steps);
  if (!scores) return std::nullopt;
  const auto select = [&](ValueId if_kept, double otherwise) {
    std::vector<ValueId> operands = node.inputs;
    operands[kept] = if_kept;
    operands[filler] = graph.constant(otherwise);
    return graph.add(node.op, std::move(operands));
  };
  scores->fill = select(scores->fill ? *scores->fill : graph.constant(0), number);
  if (scores->mask) scores->mask = select(*scores->mask, 0);
  return scores;
}

std::optional<Scores> find_scores(Rewriter& rewriter, ValueId id, double scale, int steps) {
  // The softmax reads its operand twice.
  const std::size_t uses = steps == 0 ? 2 : 1;
  if (rewriter.uses(id) != uses || !is_float32(rewriter, id) || steps > kMaxSteps)
    return std::nullopt;
  const auto node = rewriter.producer(id);
  if (!node) return std::nullopt;
  const std::vector<ValueId>& in = node->inputs;
  if (node->op == Opcode::Matmul) {
    Scores scores{.scale = scale, .full_shape = rewriter.shape(id)};
    for (const auto& [side, operand] :
         {std::pair{&scores.q, in[0]}, {&scores.keys_transposed, in[1]}}) {
      Dims whole = scores.full_shape;
      const Dims own = rewriter.shape(operand);
      std::copy(own.end() - 2, own.end(), whole.end() - 2);
      *side = expand(rewriter.graph, strip_scales(rewriter, operand, scores.scale), whole);
    }
    return scores;
  }
  if (const ValueId inner = skip_batch_reshape(rewriter, id, uses); inner != id)
    return find_scores(rewriter, inner, scale, steps + 1);
  if (const auto inner = strip_scale(rewriter, *node, scale))
    return find_scores(rewriter, *inner, scale, steps + 1);
  if (node->op == Opcode::Add) return match_added_mask(rewriter, *node, scale, steps);
  if (node->op == Opcode::Where || node->op == Opcode::MaskedFill)
    return match_selected_mask(rewriter, *node, scale, steps);
  return std::nullopt;
}

/// The [batch, head] sizes for the scores. If no mask dictates them, they are those of q before its
/// batch axes were reshaped, which avoids a copy of q.
Dims batch_and_heads(Rewriter& rewriter, const Scores& scores) {
  Dims full_shape = scores.is_masked() ? scores.full_shape
                                       : rewriter.shape(skip_batch_reshape(rewriter, scores.q));
  full_shape.resize(full_shape.size() - 2);
  if (full_shape.size() > 2)
    return {contiguous(full_shape).elements() / full_shape.back(), full_shape.back()};
  full_shape.insert(full_shape.begin(), 2 - full_shape.size(), 1);
  return full_shape;
}

/// If each run of `group` heads of `id` repeats one head of another value, returns that value and
/// its view with one head for each run.
std::optional<std::pair<ValueId, View>> unrepeated_heads(Rewriter& rewriter, ValueId id,
                                                         std::int64_t group) {
  const Dims shape = rewriter.shape(id);
  std::optional<View> runs = row_major({shape[0], shape[1] / group, group, shape[2], shape[3]});
  while (runs && runs->strides[2] != 0) {
    const auto node = rewriter.producer(id, Opcode::View);
    if (!node) return std::nullopt;
    runs = compose(view_of(rewriter.graph, *node), *runs);
    id = node->inputs[0];
  }
  if (!runs) return std::nullopt;
  runs->shape.erase(runs->shape.begin() + 2);
  runs->strides.erase(runs->strides.begin() + 2);
  return std::pair{id, *runs};
}

/// With grouped queries, several heads share their keys and values, which need no repeated copy.
/// Heads that have one query each also become one head of several queries.
void share_grouped_heads(Rewriter& rewriter, std::vector<ValueId>& operands) {
  constexpr std::int64_t kMaxGroup = 256;
  Graph& graph = rewriter.graph;
  const Dims q = rewriter.shape(operands[0]);
  for (std::int64_t group = std::min(q[1], kMaxGroup); group > 1; --group) {
    if (q[1] % group != 0) continue;
    const auto keys = unrepeated_heads(rewriter, operands[1], group);
    const auto values = unrepeated_heads(rewriter, operands[2], group);
    if (!keys || !values) continue;
    operands[1] = view(graph, keys->first, keys->second);
    operands[2] = view(graph, values->first, values->second);
    if (q[2] != 1) return;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Dims shape = rewriter.shape(operands[i]);
      const bool by_query = i == 0 || i > 3;
      if (by_query && shape[1] > 1)
        operands[i] = reshape(graph, operands[i], {shape[0], q[1] / group, group, shape[3]});
    }
    return;
  }
}

std::optional<ValueId> fuse_attention(Rewriter& rewriter, ValueId id) {
  const auto product = rewriter.producer(id, Opcode::Matmul);
  if (!product || rewriter.is_constant(id) || rewriter.graph.type(id).dtype != DType::Float32)
    return std::nullopt;
  const Dims result = rewriter.shape(id);
  Dims values = rewriter.shape(product->inputs[0]);
  if (!std::equal(result.begin(), result.end() - 1, values.begin())) return std::nullopt;
  const auto [operand, kind] =
      find_softmax(rewriter, skip_batch_reshape(rewriter, product->inputs[0]));
  const auto scores = operand ? find_scores(rewriter, *operand, 1, 0) : std::nullopt;
  if (!scores) return std::nullopt;

  Graph& graph = rewriter.graph;
  const Dims outer = batch_and_heads(rewriter, *scores);
  const auto as_4d = [&](ValueId value) {
    const Dims shape = rewriter.shape(value);
    return reshape(graph, value, {outer[0], outer[1], shape[shape.size() - 2], shape.back()});
  };
  values[values.size() - 2] = values.back();
  values.back() = result.back();
  std::vector<ValueId> operands{as_4d(scores->q), transpose(graph, as_4d(scores->keys_transposed)),
                                as_4d(expand(graph, product->inputs[1], values)),
                                graph.constant(scores->scale)};
  for (const std::optional<ValueId>& mask : {scores->mask, scores->fill}) {
    if (!mask) continue;
    Dims shape = rewriter.shape(*mask);
    if (shape.size() > 4) {
      operands.push_back(regrouped(graph, *mask, scores->full_shape, {outer[0], outer[1], 1, 1}));
      continue;
    }
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    operands.push_back(reshape(graph, *mask, shape));
  }
  Attributes attributes{{"causal", Dims{0}}, {"softmax", Dims{static_cast<std::int64_t>(kind)}}};
  if (scores->fill) attributes["fill"] = Dims{1};
  share_grouped_heads(rewriter, operands);
  const Dims q = rewriter.shape(operands[0]);
  const std::vector<ValueId> results =
      graph.add(Opcode::Attention, std::move(operands), std::move(attributes),
                {contiguous({q[0], q[1], q[2], result.back()}), contiguous({q[0], q[1], q[2]})});
  return reshape(graph, results[0], result);
}

}  // namespace

Graph recognise_attention(const Graph& graph) {
  return tidy(Rewriter::apply(graph, fuse_attention));
}

}  // namespace aoe::graph::passes
