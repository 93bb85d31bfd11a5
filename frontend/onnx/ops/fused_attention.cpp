// ONNX Runtime's operators for attention whose queries, keys and values are already projected.
#include <array>

#include "frontend/onnx/ops/attention_parts.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// The query, key and value of `MultiHeadAttention`, with their bias.
std::array<ValueId, 3> biased_heads(NodeContext& op) {
  ModelBuilder& b = op.builder;
  require(op.has(1) && op.has(2), "a packed query, key and value are not supported");
  const std::int64_t heads = op.integer("num_heads");
  std::array<ValueId, 3> parts{};
  std::int64_t first = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = op.float_input(i);
    // Cached keys and values have their heads apart, and have had their bias.
    if (i > 0 && b.rank(parts[i]) == 4) continue;
    if (op.has(3) && b.rank(parts[i]) == 3) {
      const std::int64_t columns = b.shape(parts[i])[2];
      const ValueId bias = op.float_input(3);
      require(b.rank(bias) == 1 && first + columns <= b.elements(bias),
              "its bias must have one number for each column");
      parts[i] = b.map(Opcode::Add, {parts[i], graph::slice(op.graph, bias, 0, first, columns)});
      first += columns;
    }
    parts[i] = split_heads(b, parts[i], heads);
  }
  return parts;
}

void multi_head_attention(NodeContext& op) {
  ModelBuilder& b = op.builder;
  require(op.has(6) == op.has(7), "it needs both past_key and past_value, or neither");
  const auto [q, new_k, new_v] = biased_heads(op);
  const ValueId k = after_past(op, 6, new_k);
  const ValueId v = after_past(op, 7, new_v);
  AttentionBuilder attention(b, q, k, v, b.shape(k)[2] - b.shape(new_k)[2]);
  op.has("mask_filter_value");
  if (op.has(4)) attention.add_bias(mask_as_bias(op, op.input(4), attention.score_shape()));
  if (op.has(5)) attention.add_bias(op.float_input(5));
  if (op.flag("unidirectional")) {
    require(b.shape(q)[2] == b.shape(new_k)[2],
            "it is unidirectional, so it needs a new key for each query");
    attention.set_window(-1, 0);
  }
  const ValueId y = attention.result(b.number(attention.scale_or_default(op.real("scale", 0))), 0);
  for (const ValueId result : {merge_heads(b, y), k, v}) op.output(result);
}

/// Rotates `x` by the rows `positions` of the caches at input `cos` and the one after it.
ValueId rotate_at(NodeContext& op, ValueId x, ValueId positions, std::size_t cos,
                  bool interleaved) {
  const ValueId cosines = table_rows(op, op.float_input(cos), positions);
  const ValueId sines = table_rows(op, op.float_input(cos + 1), positions);
  return rotate_heads(op.builder, x, cosines, sines, interleaved);
}

void fused_rotary_embedding(NodeContext& op) {
  ModelBuilder& b = op.builder;
  require(!op.flag("is_packed_batching"), "is_packed_batching is not supported");
  require(op.real("scale", 1) == 1, "its scale must be 1");
  require(b.rank(op.float_input(2)) == 2 && b.elements(op.input(2)) > 0,
          "its caches must be matrices");
  const std::int64_t width = 2 * b.shape(op.input(2))[1];
  const std::int64_t stated_width = op.integer("rotary_embedding_dim", 0);
  std::int64_t heads = op.integer("num_heads", 0);
  ValueId x = op.float_input(0);
  const bool merged = b.rank(x) != 4;
  if (merged) {
    if (stated_width == 0 && b.rank(x) == 3) heads = b.shape(x)[2] / width;
    x = split_heads(b, x, heads);
  }
  require(width == (stated_width > 0 ? stated_width : b.shape(x)[3]),
          "its caches must be half as wide as what it rotates");
  ValueId positions = op.input(1);
  if (b.rank(positions) < 2) {
    require(b.elements(positions) == 1, "its position_ids must be a matrix, or one first position");
    positions = b.map(Opcode::Add, {b.positions(b.shape(x)[2], 1, 2), positions});
  }
  const ValueId y = rotate_at(op, x, positions, 2, op.flag("interleaved"));
  op.output(merged ? merge_heads(b, y) : y);
}

/// The query, key and value of `GroupQueryAttention`, which may be packed into its first input.
std::array<ValueId, 3> grouped_heads(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const std::int64_t heads = op.integer("num_heads");
  const std::int64_t shared = op.integer("kv_num_heads");
  constexpr std::int64_t kMaxHeads = std::int64_t{1} << 20;
  require(heads > 0 && shared > 0 && shared <= heads && heads <= kMaxHeads,
          "its numbers of heads are out of range");
  if (op.has(1)) {
    return {split_heads(b, op.float_input(0), heads), split_heads(b, op.float_input(1), shared),
            split_heads(b, op.float_input(2), shared)};
  }
  const ValueId all = split_heads(b, op.float_input(0), heads + 2 * shared);
  return {graph::slice(op.graph, all, 1, 0, heads), graph::slice(op.graph, all, 1, heads, shared),
          graph::slice(op.graph, all, 1, heads + shared, shared)};
}

/// The new tokens are appended to the past, so `seqlens_k` must not ask for them to go inside it.
/// This gives the scale, through an index that is out of range if it does. A first prompt may be
/// padded on the right, since no real token sees that padding.
ValueId scale_if_past_is_full(NodeContext& op, double scale, std::int64_t past, std::int64_t keys) {
  ModelBuilder& b = op.builder;
  ValueId index = b.integers({0}, Dims{});
  const ValueId last_keys = b.cast(op.input(5), DType::Int64);
  if (past > 0) {
    const ValueId counts = b.map(Opcode::Add, {b.along(last_keys, 0, 1), b.number(1)});
    const ValueId differs = b.map(Opcode::Ne, {counts, b.number(static_cast<double>(keys))});
    const ValueId wrong = b.map(Opcode::Minimum, {differs, b.number(static_cast<double>(past))});
    index = b.reshape(op.graph.add(Opcode::Amax, {wrong}, {{"axes", Dims{0}}}), {});
  }
  return table_rows(op, b.floats({scale}), index);
}

void group_query_attention(NodeContext& op) {
  ModelBuilder& b = op.builder;
  require(op.has(3) == op.has(4), "it needs both past_key and past_value, or neither");
  require(op.integer("smooth_softmax", 0) != 1, "smooth_softmax is not supported");
  require(op.integer("qk_output", 0) == 0 && !op.flag("sliding_window_cache"),
          "qk_output and sliding_window_cache are not supported");
  require(op.flag("causal", true), "it must be causal");
  auto [q, k, v] = grouped_heads(op);
  const std::int64_t tokens = b.shape(q)[2];
  require(b.shape(k)[2] == tokens, "it needs a new key for each query");
  const std::int64_t past = op.has(3) && b.rank(op.input(3)) == 4 ? b.shape(op.input(3))[2] : 0;
  if (op.has(6)) {
    const auto total = static_cast<double>(past + tokens);
    require(b.known_scalar(op.input(6)).value_or(total) == total,
            "its total_sequence_length must be its past plus its new tokens: a past with spare "
            "room is not supported");
  }
  const bool interleaved = op.flag("rotary_interleaved");
  const bool has_cos = op.has(7);
  if (const bool has_sin = op.has(8); op.flag("do_rotary")) {
    require(has_cos && has_sin, "do_rotary needs cos_cache and sin_cache");
    const ValueId positions =
        graph::slice(op.graph, b.positions(past + tokens, 1, 2), 1, past, tokens);
    q = rotate_at(op, q, positions, 7, interleaved);
    k = rotate_at(op, k, positions, 7, interleaved);
  }
  k = after_past(op, 3, k);
  v = after_past(op, 4, v);
  AttentionBuilder attention(b, q, k, v, past);
  if (op.has(10)) attention.add_bias(op.float_input(10));
  // The window counts the query's own key.
  const std::int64_t window = op.integer("local_window_size", -1);
  attention.set_window(window > 0 ? window - 1 : -1, 0);
  const double scale = attention.scale_or_default(op.real("scale", 0));
  const ValueId y = attention.result(scale_if_past_is_full(op, scale, past, past + tokens),
                                     op.real("softcap", 0));
  for (const ValueId result : {merge_heads(b, y), k, v}) op.output(result);
}

}  // namespace

void add_fused_attention_rules(Rules& rules) {
  rules["com.microsoft.GroupQueryAttention"] = {group_query_attention};
  rules["com.microsoft.MultiHeadAttention"] = {multi_head_attention};
  rules["com.microsoft.RotaryEmbedding"] = {fused_rotary_embedding};
}

}  // namespace aoe::onnx
