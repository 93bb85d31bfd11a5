// Finds softmax(q kᵀ · scale + mask) v, walking back from the second matmul. Everything between the
// matmuls must have no other reader, as it will never be in memory.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/attention_form.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Limits the walk between the matmuls, and so its recursion.
constexpr int kMostSteps = 32;

/// The operands of `attention`. See `graph/attention_form.h`.
struct Scores {
  ValueId q = 0;
  ValueId keys_transposed = 0;
  double scale = 1;
  std::optional<ValueId> mask;
  std::optional<ValueId> fill;
  Dims frame;  ///< The shape that the mask and the fill broadcast to.

  [[nodiscard]] bool is_masked() const { return mask || fill; }
};

bool is_float32(Rewriter& to, ValueId id) { return to.graph.type(id).dtype == DType::Float32; }

/// Looks through a view that only regroups the batch axes.
ValueId ungrouped(Rewriter& to, ValueId id, std::size_t uses = 1) {
  const auto node = to.own(id, "view", uses);
  if (!node) return id;
  const Dims shape = to.shape(id);
  const Dims from = to.shape(node->inputs[0]);
  const bool regroups = view_of(to.graph, *node) == row_major(shape) && from.size() >= 2 &&
                        shape.size() >= 2 &&
                        std::equal(shape.end() - 2, shape.end(), from.end() - 2) &&
                        to.graph.type(id).elements() == to.graph.type(node->inputs[0]).elements();
  return regroups ? node->inputs[0] : id;
}

/// The operand that the node multiplies or divides by a number, which goes into `scale`. Only a
/// moderate positive number can move across a sum or a mask without overflow or a change of sign.
std::optional<ValueId> unscaled(Rewriter& to, const Node& node, double& scale) {
  const auto moderate = [](double factor) { return factor >= 0x1p-20 && factor <= 0x1p12; };
  if (node.op != "mul" && node.op != "div") return std::nullopt;
  for (std::size_t side = node.op == "div" ? 1 : 0; side < 2; ++side) {
    const auto number = to.number(node.inputs[side]);
    const ValueId other = node.inputs[1 - side];
    if (!number || to.shape(other) != to.shape(node.outputs[0]) || !is_float32(to, other) ||
        !is_float32(to, node.outputs[0]))
      continue;
    const double combined = node.op == "div" ? scale / *number : scale * *number;
    if (!moderate(combined)) continue;
    scale = combined;
    return other;
  }
  return std::nullopt;
}

/// `id` without its constant factors, also where views follow them.
ValueId without_factors(Rewriter& to, ValueId id, double& scale, int steps = 0) {
  const auto node = steps < kMostSteps ? to.own(id) : std::nullopt;
  if (!node) return id;
  if (const auto bare = unscaled(to, *node, scale)) {
    return without_factors(to, *bare, scale, steps + 1);
  }
  if (node->op != "view") return id;
  const ValueId bare = without_factors(to, node->inputs[0], scale, steps + 1);
  return bare == node->inputs[0] ? id : view(to.graph, bare, view_of(to.graph, *node));
}

/// The operand of the softmax that `composites.h` spells, if it runs along the last axis.
std::optional<ValueId> softmax_operand(Rewriter& to, ValueId id, std::size_t uses) {
  const Dims last{std::ssize(to.shape(id)) - 1};
  const auto reduces = [&](ValueId value, std::string_view op, ValueId operand) {
    const auto node = to.own(value, op);
    return node && node->inputs[0] == operand && node->ints("axes") == last;
  };
  const auto product = to.own(id, "mul", uses);
  if (!product || !is_float32(to, id)) return std::nullopt;
  const auto power = to.own(product->inputs[0], "exp", 2);
  const auto inverse = to.own(product->inputs[1], "reciprocal");
  if (!power || !inverse || !reduces(inverse->inputs[0], "sum", product->inputs[0]))
    return std::nullopt;
  const auto shifted = to.own(power->inputs[0], "sub");
  if (!shifted || !reduces(shifted->inputs[1], "amax", shifted->inputs[0])) return std::nullopt;
  for (const ValueId step : {product->inputs[0], product->inputs[1], inverse->inputs[0],
                             power->inputs[0], shifted->inputs[1]}) {
    if (!is_float32(to, step)) return std::nullopt;
  }
  return shifted->inputs[0];
}

struct Softmax {
  std::optional<ValueId> operand;
  SoftmaxKind kind = SoftmaxKind::Plain;
};

/// Looks through `where(isnan(p), 0, p)`, with which exporters zero the rows that are all masked.
Softmax softmax_behind(Rewriter& to, ValueId weights) {
  const auto guard = to.own(weights, "where");
  if (!guard) return {softmax_operand(to, weights, 1)};
  const auto test = to.own(guard->inputs[0], "isnan");
  if (!test || test->inputs[0] != guard->inputs[2] || to.number(guard->inputs[1]) != 0 ||
      !is_float32(to, weights))
    return {};
  return {softmax_operand(to, guard->inputs[2], 2), SoftmaxKind::ZeroIfNan};
}

/// `scale` is the factor that the nodes after `id` apply.
std::optional<Scores> find_scores(Rewriter& to, ValueId id, double scale, int steps);

/// The scores in operand `side` of a node that masks them.
std::optional<Scores> scores_to_mask(Rewriter& to, const Node& node, std::size_t side, double scale,
                                     int steps) {
  const Dims frame = to.shape(node.outputs[0]);
  if (to.shape(node.inputs[side]) != frame || frame.size() > 4) return std::nullopt;
  auto scores = find_scores(to, node.inputs[side], scale, steps + 1);
  if (!scores || (scores->is_masked() && scores->frame != frame)) return std::nullopt;
  scores->frame = frame;
  return scores;
}

std::optional<Scores> added_mask(Rewriter& to, const Node& node, double scale, int steps) {
  Graph& graph = to.graph;
  for (std::size_t side = 0; side < 2; ++side) {
    ValueId mask = node.inputs[1 - side];
    const bool zero = to.number(mask) == 0;
    if (!zero && (graph.type(mask).rank() == 0 || !is_float32(to, mask))) continue;
    auto scores = scores_to_mask(to, node, side, scale, steps);
    if (!scores) continue;
    if (zero) return scores;
    if (scale != 1) mask = graph.add("mul", {mask, graph.constant(scale)});
    scores->mask = scores->mask ? graph.add("add", {*scores->mask, mask}) : mask;
    return scores;
  }
  return std::nullopt;
}

/// A `where` or `masked_fill` that replaces some scores by a number. Adding that number instead
/// would let a NaN or an infinity among those scores through.
std::optional<Scores> selected_mask(Rewriter& to, const Node& node, double scale, int steps) {
  Graph& graph = to.graph;
  const bool is_where = node.op == "where";
  if (graph.type(node.inputs[is_where ? 0 : 1]).rank() == 0) return std::nullopt;
  const bool inverted = is_where && to.number(node.inputs[1]).has_value();
  const std::size_t filler = inverted ? 1 : 2;
  const std::size_t kept = is_where ? 3 - filler : 0;
  const double number = to.number(node.inputs[filler]).value_or(0) * scale;
  // A fill of zero would keep the score.
  if (std::abs(number) < std::numeric_limits<float>::min()) return std::nullopt;
  auto scores = scores_to_mask(to, node, kept, scale, steps);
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

std::optional<Scores> find_scores(Rewriter& to, ValueId id, double scale, int steps) {
  // The softmax reads its operand twice.
  const std::size_t uses = steps == 0 ? 2 : 1;
  if (to.uses(id) != uses || !is_float32(to, id) || steps > kMostSteps) return std::nullopt;
  const auto node = to.producer(id);
  if (!node) return std::nullopt;
  const std::vector<ValueId>& in = node->inputs;
  if (node->op == "matmul") {
    Scores scores{.scale = scale, .frame = to.shape(id)};
    for (const auto& [side, operand] :
         {std::pair{&scores.q, in[0]}, {&scores.keys_transposed, in[1]}}) {
      Dims whole = scores.frame;
      const Dims own = to.shape(operand);
      std::copy(own.end() - 2, own.end(), whole.end() - 2);
      *side = expand(to.graph, without_factors(to, operand, scores.scale), whole);
    }
    return scores;
  }
  if (const ValueId inner = ungrouped(to, id, uses); inner != id)
    return find_scores(to, inner, scale, steps + 1);
  if (const auto inner = unscaled(to, *node, scale))
    return find_scores(to, *inner, scale, steps + 1);
  if (node->op == "add") return added_mask(to, *node, scale, steps);
  if (node->op == "where" || node->op == "masked_fill")
    return selected_mask(to, *node, scale, steps);
  return std::nullopt;
}

/// [batch, head] for scores of that shape. Without a mask to say, they are as q was before it was
/// regrouped, which spares it a copy.
Dims batch_and_heads(Rewriter& to, const Scores& scores) {
  Dims frame = scores.is_masked() ? scores.frame : to.shape(ungrouped(to, scores.q));
  frame.resize(frame.size() - 2);
  if (frame.size() > 2) return {contiguous(frame).elements() / frame.back(), frame.back()};
  frame.insert(frame.begin(), 2 - frame.size(), 1);
  return frame;
}

std::optional<ValueId> fuse_attention(Rewriter& to, ValueId id) {
  const auto product = to.producer(id, "matmul");
  if (!product || to.fixed(id) || to.graph.type(id).dtype != DType::Float32) return std::nullopt;
  const Dims result = to.shape(id);
  Dims values = to.shape(product->inputs[0]);
  if (!std::equal(result.begin(), result.end() - 1, values.begin())) return std::nullopt;
  const auto [operand, kind] = softmax_behind(to, ungrouped(to, product->inputs[0]));
  const auto scores = operand ? find_scores(to, *operand, 1, 0) : std::nullopt;
  if (!scores) return std::nullopt;

  Graph& graph = to.graph;
  const Dims outer = batch_and_heads(to, *scores);
  const auto in_heads = [&](ValueId value) {
    const Dims shape = to.shape(value);
    return reshape(graph, value, {outer[0], outer[1], shape[shape.size() - 2], shape.back()});
  };
  values[values.size() - 2] = values.back();
  values.back() = result.back();
  std::vector<ValueId> operands{
      in_heads(scores->q), transpose(graph, in_heads(scores->keys_transposed)),
      in_heads(expand(graph, product->inputs[1], values)), graph.constant(scores->scale)};
  for (const std::optional<ValueId>& mask : {scores->mask, scores->fill}) {
    if (!mask) continue;
    Dims shape = to.shape(*mask);
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    operands.push_back(reshape(graph, *mask, shape));
  }
  Attributes attributes{{"causal", Dims{0}}, {"softmax", Dims{static_cast<std::int64_t>(kind)}}};
  if (scores->fill) attributes["fill"] = Dims{1};
  const std::int64_t queries = result[result.size() - 2];
  const std::vector<ValueId> results =
      graph.add("attention", std::move(operands), std::move(attributes),
                {contiguous({outer[0], outer[1], queries, result.back()}),
                 contiguous({outer[0], outer[1], queries})});
  return reshape(graph, results[0], result);
}

}  // namespace

Graph recognise_attention(const Graph& graph) {
  return tidy(Rewriter::apply(graph, fuse_attention));
}

}  // namespace aoe::graph::passes
