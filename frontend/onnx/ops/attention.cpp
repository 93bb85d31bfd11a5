// ONNX's attention and rotary position embedding.
#include <limits>

#include "frontend/onnx/ops/attention_parts.h"

namespace aoe::onnx {
namespace {

/// Reads an input as [batch, head, token, width]. It may also be [batch, token, head × width].
ValueId heads_input(NodeContext& op, std::size_t index, NodeContext::Name count) {
  const ValueId x = op.float_input(index);
  const Dims shape = op.builder.shape(x);
  require(shape.size() == 3 || shape.size() == 4, "its inputs must have 3 or 4 axes");
  if (shape.size() == 3) return split_heads(op.builder, x, op.integer(count));
  const std::int64_t heads = op.integer(count, 0);
  require(heads == 0 || heads == shape[1], "its number of heads is not that of its input");
  return x;
}

/// Merges the heads of `y` again, if they are merged in the node's first input.
ValueId like_first_input(NodeContext& op, ValueId y) {
  return op.builder.rank(op.input(0)) == 4 ? y : merge_heads(op.builder, y);
}

/// The mask may leave out the last keys, which it then hides.
ValueId given_mask(NodeContext& op, std::int64_t keys) {
  ModelBuilder& b = op.builder;
  const ValueId hidden = b.number(-std::numeric_limits<double>::infinity());
  const ValueId given = b.with_rank(op.input(3), 4);
  require(b.rank(given) == 4 && b.shape(given)[3] <= keys, "its mask is larger than its scores");
  const ValueId bias = b.dtype(given) == DType::Bool
                           ? b.map(Opcode::Where, {given, b.number(0), hidden}, DType::Float32)
                           : b.cast(given, DType::Float32);
  const std::int64_t length = b.shape(given)[3];
  return op.opset < 24 && length == 1 ? bias : pad(b, bias, 3, 0, keys - length, hidden);
}

void standard_attention(NodeContext& op) {
  ModelBuilder& b = op.builder;
  require(op.has(4) == op.has(5), "it needs both past_key and past_value, or neither");
  require(!op.has(4) || !op.has(6), "it has both a past and nonpad_kv_seqlen");
  if (op.integer("softmax_precision", kFloat) == kDouble && !op.builder.is_float64(op.input(0)))
    throw NeedsHost("its softmax_precision is float64, which kernels lack");
  const ValueId q = heads_input(op, 0, "q_num_heads");
  const ValueId k = after_past(op, 4, heads_input(op, 1, "kv_num_heads"));
  const ValueId v = after_past(op, 5, heads_input(op, 2, "kv_num_heads"));
  AttentionBuilder attention(b, q, k, v, op.has(4) ? b.shape(op.input(4))[2] : 0);
  if (op.has(3)) attention.add_bias(given_mask(op, b.shape(k)[2]));
  if (op.has(6)) attention.set_key_counts(op.input(6));
  const std::int64_t left = op.integer("left_window_size", -1);
  const std::int64_t right = op.integer("right_window_size", -1);
  require(left >= -1 && right >= -1, "its window sizes must be -1 or more");
  attention.set_window(left, op.flag("is_causal") ? 0 : right);

  const ValueId scale = b.number(op.real("scale", attention.scale_or_default(0)));
  const double cap = op.real("softcap", 0);
  const std::int64_t output_mode = op.integer("qk_matmul_output_mode", 0);
  require(output_mode >= 0 && output_mode <= 3, "its qk_matmul_output_mode must be from 0 to 3");
  const std::vector<ValueId> steps =
      op.wants(3) ? attention.steps(scale, cap) : std::vector{attention.result(scale, cap)};
  for (const ValueId result : {like_first_input(op, steps.back()), k, v}) op.output(result);
  if (op.wants(3)) op.output(steps[output_mode]);
}

void rotary_embedding(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = heads_input(op, 0, "num_heads");
  std::int64_t width = op.integer("rotary_embedding_dim", 0);
  if (width == 0) width = b.shape(x)[3];
  require(width > 0 && width <= b.shape(x)[3] && width % 2 == 0,
          "its rotary_embedding_dim must be even, and within a head");
  const auto angles = [&](std::size_t index) {
    ValueId table = op.float_input(index);
    if (op.has(3)) {
      require(b.rank(op.input(3)) == 2 && b.rank(table) == 2,
              "its position_ids and caches must be matrices");
      table = table_rows(op, table, op.input(3));
    }
    require(b.rank(table) == 3 && b.shape(table)[2] == width / 2,
            "its caches must be half as wide as what it rotates");
    return table;
  };
  const ValueId cos = angles(1);
  op.output(like_first_input(op, rotate_heads(b, x, cos, angles(2), op.flag("interleaved"))));
}

}  // namespace

void add_attention_rules(Rules& rules) {
  rules["Attention"] = {standard_attention};
  rules["RotaryEmbedding"] = {rotary_embedding};
}

}  // namespace aoe::onnx
