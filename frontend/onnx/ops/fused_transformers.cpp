// The operators that ONNX Runtime's transformer optimiser writes, and their quantised forms.
#include <fmt/format.h>

#include <cmath>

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

void skip_layer_normalization(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId sum = b.map(Opcode::Add, {plus_bias(op, op.float_input(0), 4), op.float_input(1)});
  require(b.shape(sum) == b.shape(op.input(0)), "its skip does not broadcast to its input");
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
  const auto rows = [&](ValueId from, ValueId ids) {
    return op.apply_plain_rule("Gather", {from, ids});
  };
  const ValueId words = rows(table(2), op.input(0));
  const ValueId places = table(3);
  require(positions || tokens[1] <= b.shape(places)[0],
          fmt::format("it has {} tokens, and embeddings for only {} positions", tokens[1],
                      b.shape(places)[0]));
  ValueId sum =
      b.map(Opcode::Add, {words, positions ? rows(places, *positions)
                                           : graph::slice(op.graph, places, 0, 0, tokens[1])});
  if (op.has(1)) sum = b.map(Opcode::Add, {sum, rows(table(4), op.input(1))});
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

/// Turns a mask into a bias for the scores, which are [batch, head, token, token].
ValueId mask_as_bias(ModelBuilder& b, ValueId mask, std::int64_t batch, std::int64_t tokens,
                     double masked) {
  const Dims shape = b.shape(mask);
  mask = b.cast(mask, DType::Float32);
  ValueId limit = b.number(0);
  if (shape == Dims{batch}) {
    mask = b.along(mask, 0, 4);
    limit = b.cast(b.positions(tokens, 3, 4), DType::Float32);
  } else {
    require(shape == Dims{batch, tokens} || shape == Dims{batch, tokens, tokens},
            "its mask must be [batch], [batch, token] or [batch, token, token]");
    mask = b.reshape(mask, {batch, 1, shape.size() == 3 ? tokens : 1, tokens});
  }
  return b.map(Opcode::Where,
               {b.map(Opcode::Gt, {mask, limit}, DType::Bool), b.number(0), b.number(masked)},
               DType::Float32);
}

/// One product gives the queries, keys and values. Input 2 is its bias.
void self_attention(NodeContext& op, ValueId x, ValueId weights, std::size_t mask_index,
                    graph::OptionalValue bias) {
  ModelBuilder& b = op.builder;
  require(b.rank(x) == 3 && b.elements(x) > 0 && b.rank(weights) == 2,
          "its input must have 3 axes and not be empty, and its weights must be a matrix");
  require(!op.flag("do_rotary"), "do_rotary is not supported");
  require(!op.flag("past_present_share_buffer"), "past_present_share_buffer is not supported");
  const std::int64_t batch = b.shape(x)[0];
  const std::int64_t tokens = b.shape(x)[1];
  const std::int64_t columns = b.shape(weights)[1];
  const std::int64_t heads = op.integer("num_heads");
  const std::int64_t hidden = columns / 3;
  require(columns % 3 == 0 && heads > 0 && hidden >= heads && hidden % heads == 0,
          "its weights must have equally many columns for each head's query, key and value");
  require(op.integers("qkv_hidden_sizes", Dims(3, hidden)) == Dims(3, hidden),
          "its qkv_hidden_sizes must be equal");
  const std::int64_t width = hidden / heads;

  const ValueId projected = plus_bias(op, op.apply_plain_rule("MatMul", {x, weights}), 2);
  std::vector<ValueId> operands;
  for (std::int64_t part = 0; part < 3; ++part) {
    const ValueId one = graph::slice(op.graph, projected, 2, part * hidden, hidden);
    operands.push_back(
        graph::permute(op.graph, b.reshape(one, {batch, tokens, heads, width}), {0, 2, 1, 3}));
  }
  const double scale = op.real("scale", 0);
  operands.push_back(b.number(scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(width))));
  const double masked = op.real("mask_filter_value", -10000);
  if (op.has(mask_index)) {
    const ValueId mask = mask_as_bias(b, op.input(mask_index), batch, tokens, masked);
    bias = bias ? b.map(Opcode::Add, {*bias, mask}) : mask;
  }
  if (bias) {
    const Dims scores{batch, heads, tokens, tokens};
    require(broadcast_shapes(b.shape(*bias), scores) == scores,
            "its attention_bias does not broadcast to its scores");
    operands.push_back(b.with_rank(*bias, 4));
  }
  const ValueId y = op.graph.add(Opcode::Attention, operands,
                                 {{"causal", Dims{op.flag("unidirectional") ? 1 : 0}}},
                                 {graph::contiguous({batch, heads, tokens, width}),
                                  graph::contiguous({batch, heads, tokens})})[0];
  op.output(b.reshape(graph::permute(op.graph, y, {0, 2, 1, 3}), {batch, tokens, hidden}));
}

void float_self_attention(NodeContext& op) {
  self_attention(op, op.float_input(0), op.float_input(1), 3,
                 op.has(5) ? op.float_input(5) : graph::OptionalValue{});
}

void quantized_self_attention(NodeContext& op) {
  const ValueId x = dequantized_input(op, 0, 3, 6);
  const ValueId weights = dequantized_input(op, 1, 4, 7, column_axis(op.builder, op.input(1)));
  self_attention(op, x, weights, 5, {});
}

Rule biased_activation(Opcode activation) {
  return {[=](NodeContext& op) {
    op.output(op.builder.map(activation, {plus_bias(op, op.float_input(0), 1)}));
  }};
}

}  // namespace

void add_fused_transformer_rules(Rules& rules) {
  rules["com.microsoft.Attention"] = {float_self_attention};
  rules["com.microsoft.BiasGelu"] = biased_activation(Opcode::Gelu);
  rules["com.microsoft.EmbedLayerNormalization"] = {embed_layer_normalization};
  rules["com.microsoft.FastGelu"] = biased_activation(Opcode::GeluTanh);
  rules["com.microsoft.Gelu"] = biased_activation(Opcode::Gelu);
  rules["com.microsoft.QAttention"] = {quantized_self_attention};
  rules["com.microsoft.QEmbedLayerNormalization"] = {quantized_embed_layer_normalization};
  rules["com.microsoft.SkipLayerNormalization"] = {skip_layer_normalization};
}

}  // namespace aoe::onnx
