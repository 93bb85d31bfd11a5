// The operators that ONNX Runtime's transformer optimiser writes, and their quantised forms.
#include <fmt/format.h>

#include "frontend/onnx/ops/attention_parts.h"
#include "frontend/onnx/ops/quantized_operands.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// Checks that `list` has one number for each element of the last axis of `x`, and aligns it.
ValueId along_last_axis(ModelBuilder& b, ValueId list, ValueId x, std::string_view what) {
  require(b.rank(x) > 0 && b.shape(list) == Dims{b.shape(x).back()},
          fmt::format("its {} must have one number for each column", what));
  return b.with_rank(list, b.rank(x));
}

ValueId plus_bias(NodeContext& op, ValueId x, std::size_t index) {
  if (!op.has(index)) return x;
  return op.builder.map(Opcode::Add,
                        {x, along_last_axis(op.builder, op.float_input(index), x, "bias")});
}

graph::Normalized normalize_rows(NodeContext& op, ValueId x, ValueId gamma,
                                 graph::OptionalValue beta) {
  ModelBuilder& b = op.builder;
  graph::Affine affine{along_last_axis(b, gamma, x, "gamma")};
  if (beta) affine.bias = along_last_axis(b, *beta, x, "beta");
  return graph::layer_norm(op.graph, x, {static_cast<std::int64_t>(b.rank(x)) - 1}, affine,
                           b.number(op.real("epsilon", 1e-12)));
}

ValueId plus_skip(NodeContext& op, std::size_t bias) {
  ModelBuilder& b = op.builder;
  const ValueId sum =
      b.map(Opcode::Add, {plus_bias(op, op.float_input(0), bias), op.float_input(1)});
  require(b.shape(sum) == b.shape(op.input(0)), "its skip does not broadcast to its input");
  return sum;
}

void skip_rms_normalization(NodeContext& op) {
  ModelBuilder& b = op.builder;
  require(!op.wants(1), "it has no mean to give");
  const ValueId sum = plus_skip(op, 3);
  const ValueId gamma = along_last_axis(b, op.float_input(2), sum, "gamma");
  const auto [y, rstd] = graph::rms_norm(op.graph, sum, {std::ssize(b.shape(sum)) - 1}, gamma,
                                         b.number(op.real("epsilon", 1e-12)));
  for (const ValueId id : {y, rstd, rstd, sum}) op.output(id);
}

void skip_layer_normalization(NodeContext& op) {
  const ValueId sum = plus_skip(op, 4);
  const graph::Normalized norm = normalize_rows(
      op, sum, op.float_input(2), op.has(3) ? op.float_input(3) : graph::OptionalValue{});
  for (const ValueId id : {norm.y, norm.moments.mean, norm.moments.rstd, sum}) op.output(id);
}

/// `weight` gives inputs 2 to 6 as floats: the three tables, gamma and beta.
void embed_and_normalize(NodeContext& op, const std::function<ValueId(std::size_t)>& weight,
                         graph::OptionalValue positions) {
  ModelBuilder& b = op.builder;
  const Dims tokens = b.shape(op.input(0));
  require(tokens.size() == 2, "its input_ids must be a matrix");
  const auto table = [&](std::size_t index) {
    const ValueId floats = weight(index);
    require(b.rank(floats) == 2, "its embeddings must be matrices");
    return floats;
  };
  const ValueId words = table_rows(op, table(2), op.input(0));
  const ValueId places = positions ? *positions : b.positions(tokens[1], 0, 1);
  ValueId sum = b.map(Opcode::Add, {words, table_rows(op, table(3), places)});
  if (op.has(1)) sum = b.map(Opcode::Add, {sum, table_rows(op, table(4), op.input(1))});
  require(b.shape(sum) == b.shape(words), "its ids or its embeddings differ in shape");
  op.output(normalize_rows(op, sum, weight(5), weight(6)).y);

  // This only tells the optimiser whether the next output, each sequence's length, is in use.
  op.has("mask_index_type");
  if (op.has(7)) {
    require(b.shape(op.input(7)) == tokens, "its mask must have the shape of its input_ids");
    const ValueId ones =
        b.map(Opcode::Eq, {b.cast(op.input(7), DType::Float32), b.number(1)}, DType::Bool);
    const ValueId lengths = graph::sum(op.graph, b.cast(ones, DType::Float32), {1});
    op.output(b.reshape(b.cast(lengths, DType::Int32), {tokens[0]}));
  } else {
    op.output(b.filled({tokens[0]}, 0, DType::Int32));
  }
  op.output(sum);
}

void embed_layer_normalization(NodeContext& op) {
  embed_and_normalize(
      op, [&](std::size_t index) { return op.float_input(index); },
      op.has(8) ? op.input(8) : graph::OptionalValue{});
}

/// Input `index` as floats, given the positions of its scale and its zero point.
ValueId dequantized_input(NodeContext& op, std::size_t index, std::size_t scale, std::size_t zero,
                          ParameterAxis axis = {}) {
  const ValueId bytes = byte_input(op, index);
  return dequantized(op.builder, {bytes, scale_input(op, scale, bytes, axis),
                                  zero_point_input(op, zero, bytes, axis)});
}

void quantized_embed_layer_normalization(NodeContext& op) {
  embed_and_normalize(
      op, [&](std::size_t index) { return dequantized_input(op, index, index + 6, index + 11); },
      {});
}

/// The queries, keys and values of a projection whose parts have these numbers of columns. If the
/// node has a past, which is [2, batch, head, token, width], the fourth result is its present.
std::vector<ValueId> projected_heads(NodeContext& op, ValueId projected, const Dims& sizes,
                                     std::size_t past) {
  ModelBuilder& b = op.builder;
  const std::int64_t heads = op.integer("num_heads");
  std::vector<ValueId> parts = split(b, projected, 2, sizes);
  for (ValueId& part : parts) part = split_heads(b, part, heads);
  if (!op.has(past) && !op.wants(1)) return parts;
  require(sizes[1] == sizes[2],
          "with a past or a present, its keys and values must be equally wide");
  const Dims k = b.shape(parts[1]);
  const ValueId both = b.reshape(graph::slice(op.graph, projected, 2, sizes[0], 2 * sizes[1]),
                                 {k[0], k[2], 2, heads, k[3]});
  const ValueId present = after_past(op, past, graph::permute(op.graph, both, {2, 0, 3, 1, 4}));
  const auto half = [&](std::int64_t i) {
    return squeeze(b, graph::slice(op.graph, present, 0, i, 1), {0});
  };
  return {parts[0], half(0), half(1), present};
}

/// The positions of the optional inputs, which differ between `Attention` and `QAttention`.
struct SelfAttentionInputs {
  std::size_t mask = 0;
  std::size_t past = 0;
};

/// One product gives the queries, keys and values. Input 2 is its bias.
void self_attention(NodeContext& op, ValueId x, ValueId weights, SelfAttentionInputs at,
                    graph::OptionalValue bias) {
  ModelBuilder& b = op.builder;
  require(b.rank(x) == 3 && b.rank(weights) == 2,
          "its input must have 3 axes, and its weights must be a matrix");
  require(!op.flag("do_rotary"), "do_rotary is not supported");
  require(!op.flag("past_present_share_buffer"), "past_present_share_buffer is not supported");
  const std::int64_t columns = b.shape(weights)[1];
  const Dims sizes = op.integers("qkv_hidden_sizes", Dims(3, columns / 3));
  require(sizes.size() == 3 && sizes[0] == sizes[1] && sizes[0] > 0 && sizes[0] < columns &&
              sizes[2] == columns - 2 * sizes[0],
          "its weights must have as many columns as its queries, keys and values");

  const ValueId projected = plus_bias(op, op.apply_plain_rule("MatMul", {x, weights}), 2);
  const std::vector<ValueId> parts = projected_heads(op, projected, sizes, at.past);
  AttentionBuilder attention(b, parts[0], parts[1], parts[2], b.shape(parts[1])[2] - b.shape(x)[1]);
  if (bias) attention.add_bias(*bias);
  op.has("mask_filter_value");
  if (op.has(at.mask))
    attention.add_bias(mask_as_bias(op, op.input(at.mask), attention.score_shape()));
  if (op.flag("unidirectional")) attention.set_window(-1, 0);
  const ValueId scale = b.number(attention.scale_or_default(op.real("scale", 0)));
  op.output(merge_heads(b, attention.result(scale, 0)));
  if (parts.size() > 3) op.output(parts[3]);
}

void float_self_attention(NodeContext& op) {
  self_attention(op, op.float_input(0), op.float_input(1), {.mask = 3, .past = 4},
                 op.has(5) ? op.float_input(5) : graph::OptionalValue{});
}

void quantized_self_attention(NodeContext& op) {
  const ValueId x = dequantized_input(op, 0, 3, 6);
  const ValueId weights = dequantized_input(op, 1, 4, 7, column_axis(op.builder, op.input(1)));
  self_attention(op, x, weights, {.mask = 5, .past = 8}, {});
}

void quick_gelu(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.float_input(0);
  const double alpha = op.real("alpha", 1.702);
  if (alpha == 1) return op.output(b.map(Opcode::Silu, {x}));
  op.output(
      b.map(Opcode::Mul, {x, b.map(Opcode::Sigmoid, {b.map(Opcode::Mul, {x, b.number(alpha)})})}));
}

void fused_matmul(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const auto operand = [&](std::size_t index, NodeContext::Name swaps, NodeContext::Name moves) {
    ValueId x = op.float_input(index);
    const std::size_t rank = b.rank(x);
    // The first axis is then the rows, and goes after the batch axes.
    if (op.flag(moves)) {
      require(rank >= 3, "transBatchA and transBatchB need at least 3 axes");
      Dims axes = axis_range(1, rank);
      axes.insert(axes.end() - 1, 0);
      x = graph::permute(op.graph, x, axes);
    }
    return op.flag(swaps) && rank >= 2 ? graph::transpose(op.graph, x) : x;
  };
  const ValueId y = op.apply_plain_rule(
      "MatMul", {operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")});
  const double alpha = op.real("alpha", 1);
  op.output(alpha == 1 ? y : b.map(Opcode::Mul, {y, b.number(alpha)}));
}

void simplified_layer_normalization(NodeContext& op) {
  op.output(op.apply_rule("RMSNormalization", {op.input(0), op.input(1)}, op.opset));
}

Rule biased_activation(Opcode activation) {
  return {[=](NodeContext& op) {
    op.output(op.builder.map(activation, {plus_bias(op, op.float_input(0), 1)}));
  }};
}

}  // namespace

void add_fused_transformer_rules(Rules& rules) {
  rules["SimplifiedLayerNormalization"] = {simplified_layer_normalization};
  rules["com.microsoft.Attention"] = {float_self_attention};
  rules["com.microsoft.BiasGelu"] = biased_activation(Opcode::Gelu);
  rules["com.microsoft.EmbedLayerNormalization"] = {embed_layer_normalization};
  rules["com.microsoft.FastGelu"] = biased_activation(Opcode::GeluTanh);
  rules["com.microsoft.FusedMatMul"] = {fused_matmul};
  rules["com.microsoft.Gelu"] = biased_activation(Opcode::Gelu);
  rules["com.microsoft.QAttention"] = {quantized_self_attention};
  rules["com.microsoft.QEmbedLayerNormalization"] = {quantized_embed_layer_normalization};
  rules["com.microsoft.QuickGelu"] = {quick_gelu};
  rules["com.microsoft.SkipLayerNormalization"] = {skip_layer_normalization};
  rules["com.microsoft.SkipSimplifiedLayerNormalization"] = {skip_rms_normalization};
}

}  // namespace aoe::onnx
