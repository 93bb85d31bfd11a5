// Attention and rotary position embedding.
#include <cmath>
#include <limits>

#include "frontend/onnx/node_context.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// Reads an input as [batch, head, token, width]. It may also be [batch, token, head × width].
ValueId split_heads(NodeContext& op, std::size_t index, NodeContext::Name count) {
  const ValueId x = op.float_input(index);
  const Dims shape = op.builder.shape(x);
  require((shape.size() == 3 || shape.size() == 4) && product(shape) > 0,
          "its inputs must have 3 or 4 axes, and not be empty");
  if (shape.size() == 4) {
    const std::int64_t heads = op.integer(count, 0);
    require(heads == 0 || heads == shape[1], "its number of heads is not that of its input");
    return x;
  }
  const std::int64_t heads = op.integer(count);
  require(heads > 0 && shape[2] % heads == 0, "its heads do not divide its hidden size");
  const ValueId heads_apart = op.builder.reshape(x, {shape[0], shape[1], heads, shape[2] / heads});
  return graph::permute(op.graph, heads_apart, {0, 2, 1, 3});
}

/// Merges the heads of `y` again, if they are merged in the node's first input.
ValueId merge_heads(NodeContext& op, ValueId y) {
  if (op.builder.rank(op.input(0)) == 4) return y;
  const Dims shape = op.builder.shape(y);
  return op.builder.reshape(graph::permute(op.graph, y, {0, 2, 1, 3}),
                            {shape[0], shape[2], shape[1] * shape[3]});
}

class AttentionConverter {
 public:
  explicit AttentionConverter(NodeContext& op)
      : op_(op),
        b_(op.builder),
        q_(split_heads(op, 0, "q_num_heads")),
        k_(split_heads(op, 1, "kv_num_heads")),
        v_(split_heads(op, 2, "kv_num_heads")) {
    require(op.has(4) == op.has(5), "it needs both past_key and past_value, or neither");
    require(!op.has(4) || !op.has(6), "it has both a past and nonpad_kv_seqlen");
    require(op.integer("softmax_precision", kFloat) != kDouble,
            "its softmax_precision is float64, which is not supported");
    if (!op.has(4)) return;
    require(b_.rank(op.float_input(4)) == 4, "its past_key must have 4 axes");
    past_ = b_.shape(op.input(4))[2];
    k_ = b_.concat({op.input(4), k_}, 2);
    v_ = b_.concat({op.float_input(5), v_}, 2);
  }

  void run() {
    const Dims q = b_.shape(q_);
    const std::int64_t kv_heads = b_.shape(k_)[1];
    require(q[1] % kv_heads == 0, "its key heads do not divide its query heads");
    const ValueId k = repeat(b_, k_, {1, q[1] / kv_heads, 1, 1}, Repeat::Elements);
    const ValueId v = repeat(b_, v_, {1, q[1] / kv_heads, 1, 1}, Repeat::Elements);
    const ValueId scale = b_.number(op_.real("scale", 1 / std::sqrt(static_cast<double>(q[3]))));
    const double cap = op_.real("softcap", 0);
    const std::int64_t output_mode = op_.integer("qk_matmul_output_mode", 0);
    require(output_mode >= 0 && output_mode <= 3, "its qk_matmul_output_mode must be from 0 to 3");
    const bool fused = cap <= 0 && !op_.wants(3);
    const bool causal = op_.flag("is_causal");
    const bool kernel_causal = causal && fused && past_ == 0 && !op_.has(6);
    const std::optional<ValueId> bias = mask(causal && !kernel_causal);

    std::vector<ValueId> steps;
    ValueId y = 0;
    if (fused) {
      std::vector<ValueId> operands{q_, k, v, scale};
      if (bias) operands.push_back(b_.with_rank(*bias, 4));
      y = op_.graph.add(Opcode::Attention, operands, {{"causal", Dims{kernel_causal ? 1 : 0}}},
                        {graph::contiguous({q[0], q[1], q[2], b_.shape(v)[3]}),
                         graph::contiguous({q[0], q[1], q[2]})})[0];
    } else {
      steps = scores(k, scale, cap, bias);
      y = op_.graph.add(Opcode::Matmul, {steps.back(), v});
    }
    for (const ValueId result : {merge_heads(op_, y), k_, v_}) op_.output(result);
    if (!fused) op_.output(steps[output_mode]);
  }

 private:
  /// Returns the scores after each step: scaling, capping, masking and the softmax.
  std::vector<ValueId> scores(ValueId k, ValueId scale, double cap, std::optional<ValueId> bias) {
    const ValueId products = op_.graph.add(Opcode::Matmul, {q_, graph::transpose(op_.graph, k)});
    const ValueId scaled = b_.map(Opcode::Mul, {products, scale});
    ValueId capped = scaled;
    if (cap > 0) {
      capped = b_.map(
          Opcode::Mul,
          {b_.map(Opcode::Tanh, {b_.map(Opcode::Div, {scaled, b_.number(cap)})}), b_.number(cap)});
    }
    const ValueId masked = bias ? b_.map(Opcode::Add, {capped, *bias}) : capped;
    require(b_.shape(masked) == b_.shape(scaled), "its mask does not broadcast to its scores");
    ValueId weights = graph::softmax(op_.graph, masked, 3);
    if (bias) {
      const ValueId most = op_.graph.add(Opcode::Amax, {masked}, {{"axes", Dims{3}}});
      weights = b_.map(Opcode::Where,
                       {b_.map(Opcode::Eq, {most, b_.number(kMasked)}), b_.number(0), weights});
    }
    return {scaled, capped, masked, weights};
  }

  /// Returns the bias to add to the scores, if there is one.
  std::optional<ValueId> mask(bool causal) {
    const std::int64_t queries = b_.shape(q_)[2];
    const std::int64_t keys = b_.shape(k_)[2];
    std::optional<ValueId> bias;
    const auto allow = [&](ValueId allowed) {
      bias = b_.map(Opcode::Where, {allowed, bias.value_or(b_.number(0)), b_.number(kMasked)},
                    DType::Float32);
    };
    if (op_.has(3)) {
      const ValueId given = b_.with_rank(op_.input(3), 4);
      require(b_.rank(given) == 4 && b_.shape(given)[3] <= keys,
              "its mask is larger than its scores");
      if (b_.dtype(given) == DType::Bool) {
        allow(given);
      } else {
        bias = b_.cast(given, DType::Float32);
      }
      const std::int64_t missing = keys - b_.shape(given)[3];
      if (op_.opset >= 24 || missing != keys - 1) {
        bias = pad(b_, bias.value(), 3, 0, missing, b_.number(kMasked));
      }
    }
    const auto number = [&](std::int64_t value) { return b_.integers({value}, Dims{}); };
    const auto [row, key] = b_.mask_positions(queries, keys, 4, !op_.has(6));
    ValueId offset = number(past_);
    if (op_.has(6)) {
      const ValueId lengths = b_.along(op_.input(6), 0, 4);
      allow(b_.map(Opcode::Lt, {key, lengths}, DType::Bool));
      offset = b_.map(Opcode::Sub, {lengths, number(queries)});
    }
    const ValueId query = b_.map(Opcode::Add, {row, offset});
    const std::int64_t left = op_.integer("left_window_size", -1);
    const std::int64_t right = op_.integer("right_window_size", -1);
    require(left >= -1 && right >= -1, "its window sizes must be -1 or more");
    if (left >= 0)
      allow(b_.map(Opcode::Le, {b_.map(Opcode::Sub, {query, key}), number(left)}, DType::Bool));
    if (causal || right >= 0) {
      allow(b_.map(Opcode::Le, {b_.map(Opcode::Sub, {key, query}), number(causal ? 0 : right)},
                   DType::Bool));
    }
    return bias;
  }

  NodeContext& op_;
  ModelBuilder& b_;
  ValueId q_;
  ValueId k_;
  ValueId v_;
  std::int64_t past_ = 0;
};

void rotary_embedding(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = split_heads(op, 0, "num_heads");
  const Dims shape = b.shape(x);
  std::int64_t width = op.integer("rotary_embedding_dim", 0);
  if (width == 0) width = shape[3];
  require(width > 0 && width <= shape[3] && width % 2 == 0,
          "its rotary_embedding_dim must be even, and within a head");
  const auto angles = [&](std::size_t index) {
    ValueId table = op.float_input(index);
    if (op.has(3)) {
      const Dims ids = b.shape(op.input(3));
      require(ids.size() == 2 && b.rank(table) == 2 && b.elements(table) > 0,
              "its position_ids and caches must be matrices");
      table = graph::take(op.graph, table, b.along(op.input(3), 0, 2), 0);
      table = b.reshape(table, {ids[0], ids[1], b.shape(table)[1]});
    }
    require(b.rank(table) == 3 && b.shape(table)[2] == width / 2,
            "its caches must be half as wide as what it rotates");
    return unsqueeze(b, table, {1});
  };
  const ValueId cos = angles(1);
  const ValueId sin = angles(2);
  const bool interleaved = op.flag("interleaved");
  const std::int64_t step = interleaved ? 2 : 1;
  const ValueId x1 = graph::slice(op.graph, x, 3, 0, width / 2, step);
  const ValueId x2 = graph::slice(op.graph, x, 3, interleaved ? 1 : width / 2, width / 2, step);
  std::vector halves{
      b.map(Opcode::Sub, {b.map(Opcode::Mul, {x1, cos}), b.map(Opcode::Mul, {x2, sin})}),
      b.map(Opcode::Add, {b.map(Opcode::Mul, {x1, sin}), b.map(Opcode::Mul, {x2, cos})})};
  for (ValueId& half : halves) half = unsqueeze(b, half, {interleaved ? 4 : 3});
  const ValueId rotated =
      b.reshape(b.concat(halves, interleaved ? 4 : 3), {shape[0], shape[1], shape[2], width});
  const ValueId rest = graph::slice(op.graph, x, 3, width, shape[3] - width);
  op.output(merge_heads(op, b.concat({rotated, rest}, 3)));
}

}  // namespace

void add_attention_rules(Rules& rules) {
  rules["Attention"] = {[](NodeContext& op) { AttentionConverter(op).run(); }};
  rules["RotaryEmbedding"] = {rotary_embedding};
}

}  // namespace aoe::onnx
