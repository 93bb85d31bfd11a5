// Attention and rotary position embedding.
#include <cmath>
#include <limits>

#include "frontend/onnx/ops/layout.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// [batch, head, token, width], from that or from [batch, token, head × width].
ValueId by_heads(Op& op, std::size_t index, Op::Name count) {
  const ValueId x = op.float_input(index);
  const Dims shape = op.draft.shape(x);
  require((shape.size() == 3 || shape.size() == 4) && product(shape) > 0,
          "its inputs must have 3 or 4 axes, and not be empty");
  if (shape.size() == 4) {
    const std::int64_t heads = op.integer(count, 0);
    require(heads == 0 || heads == shape[1], "its number of heads is not that of its input");
    return x;
  }
  const std::int64_t heads = op.integer(count);
  require(heads > 0 && shape[2] % heads == 0, "its heads do not divide its hidden size");
  const ValueId parted = op.draft.reshape(x, {shape[0], shape[1], heads, shape[2] / heads});
  return graph::permute(op.graph, parted, {0, 2, 1, 3});
}

/// In the form of the node's first input.
ValueId like_first_input(Op& op, ValueId y) {
  if (op.draft.rank(op.input(0)) == 4) return y;
  const Dims shape = op.draft.shape(y);
  return op.draft.reshape(graph::permute(op.graph, y, {0, 2, 1, 3}),
                          {shape[0], shape[2], shape[1] * shape[3]});
}

class Attender {
 public:
  explicit Attender(Op& op)
      : op_(op),
        d_(op.draft),
        q_(by_heads(op, 0, "q_num_heads")),
        k_(by_heads(op, 1, "kv_num_heads")),
        v_(by_heads(op, 2, "kv_num_heads")) {
    require(op.has(4) == op.has(5), "it needs both past_key and past_value, or neither");
    require(!op.has(4) || !op.has(6), "it has both a past and nonpad_kv_seqlen");
    require(op.integer("softmax_precision", kFloat) != kDouble,
            "its softmax_precision is float64, which is not supported");
    if (!op.has(4)) return;
    require(d_.rank(op.float_input(4)) == 4, "its past_key must have 4 axes");
    past_ = d_.shape(op.input(4))[2];
    k_ = d_.concat({op.input(4), k_}, 2);
    v_ = d_.concat({op.float_input(5), v_}, 2);
  }

  void run() {
    const Dims q = d_.shape(q_);
    const std::int64_t shared = d_.shape(k_)[1];
    require(q[1] % shared == 0, "its key heads do not divide its query heads");
    const ValueId k = repeated(d_, k_, {1, q[1] / shared, 1, 1}, Repeat::Elements);
    const ValueId v = repeated(d_, v_, {1, q[1] / shared, 1, 1}, Repeat::Elements);
    const ValueId scale = d_.number(op_.real("scale", 1 / std::sqrt(static_cast<double>(q[3]))));
    const double cap = op_.real("softcap", 0);
    const std::int64_t shown = op_.integer("qk_matmul_output_mode", 0);
    require(shown >= 0 && shown <= 3, "its qk_matmul_output_mode must be from 0 to 3");
    const bool fused = cap <= 0 && !op_.wants(3);
    const bool causal = op_.flag("is_causal");
    const bool kernel_causal = causal && fused && past_ == 0 && !op_.has(6);
    const std::optional<ValueId> bias = mask(causal && !kernel_causal);

    std::vector<ValueId> stages;
    ValueId y = 0;
    if (fused) {
      std::vector<ValueId> operands{q_, k, v, scale};
      if (bias) operands.push_back(d_.raised(*bias, 4));
      y = op_.graph.add(Opcode::Attention, operands, {{"causal", Dims{kernel_causal ? 1 : 0}}},
                        {graph::contiguous({q[0], q[1], q[2], d_.shape(v)[3]}),
                         graph::contiguous({q[0], q[1], q[2]})})[0];
    } else {
      stages = scores(k, scale, cap, bias);
      y = op_.graph.add(Opcode::Matmul, {stages.back(), v});
    }
    for (const ValueId result : {like_first_input(op_, y), k_, v_}) op_.output(result);
    if (!fused) op_.output(stages[shown]);
  }

 private:
  /// Scaled, capped, masked, and after the softmax.
  std::vector<ValueId> scores(ValueId k, ValueId scale, double cap, std::optional<ValueId> bias) {
    const ValueId products = op_.graph.add(Opcode::Matmul, {q_, graph::transpose(op_.graph, k)});
    const ValueId scaled = d_.map(Opcode::Mul, {products, scale});
    ValueId capped = scaled;
    if (cap > 0) {
      capped = d_.map(
          Opcode::Mul,
          {d_.map(Opcode::Tanh, {d_.map(Opcode::Div, {scaled, d_.number(cap)})}), d_.number(cap)});
    }
    const ValueId masked = bias ? d_.map(Opcode::Add, {capped, *bias}) : capped;
    require(d_.shape(masked) == d_.shape(scaled), "its mask does not broadcast to its scores");
    ValueId weights = graph::softmax(op_.graph, masked, 3);
    if (bias) {
      const ValueId most = op_.graph.add(Opcode::Amax, {masked}, {{"axes", Dims{3}}});
      weights = d_.map(Opcode::Where,
                       {d_.map(Opcode::Eq, {most, d_.number(kMasked)}), d_.number(0), weights});
    }
    return {scaled, capped, masked, weights};
  }

  /// What is added to the scores.
  std::optional<ValueId> mask(bool causal) {
    const std::int64_t queries = d_.shape(q_)[2];
    const std::int64_t keys = d_.shape(k_)[2];
    std::optional<ValueId> bias;
    const auto allow = [&](ValueId allowed) {
      bias = d_.map(Opcode::Where, {allowed, bias.value_or(d_.number(0)), d_.number(kMasked)},
                    DType::Float32);
    };
    if (op_.has(3)) {
      const ValueId given = d_.raised(op_.input(3), 4);
      require(d_.rank(given) == 4 && d_.shape(given)[3] <= keys,
              "its mask is larger than its scores");
      if (d_.dtype(given) == DType::Bool) {
        allow(given);
      } else {
        bias = d_.cast(given, DType::Float32);
      }
      const std::int64_t missing = keys - d_.shape(given)[3];
      if (op_.opset >= 24 || missing != keys - 1) {
        bias = padded(d_, bias.value(), 3, 0, missing, d_.number(kMasked));
      }
    }
    const auto number = [&](std::int64_t value) { return d_.integers({value}, Dims{}); };
    const auto [row, key] = mask_positions(d_, queries, keys, 4, !op_.has(6));
    ValueId offset = number(past_);
    if (op_.has(6)) {
      const ValueId lengths = d_.along(op_.input(6), 0, 4);
      allow(d_.map(Opcode::Lt, {key, lengths}, DType::Bool));
      offset = d_.map(Opcode::Sub, {lengths, number(queries)});
    }
    const ValueId query = d_.map(Opcode::Add, {row, offset});
    const std::int64_t left = op_.integer("left_window_size", -1);
    const std::int64_t right = op_.integer("right_window_size", -1);
    require(left >= -1 && right >= -1, "its window sizes must be -1 or more");
    if (left >= 0)
      allow(d_.map(Opcode::Le, {d_.map(Opcode::Sub, {query, key}), number(left)}, DType::Bool));
    if (causal || right >= 0) {
      allow(d_.map(Opcode::Le, {d_.map(Opcode::Sub, {key, query}), number(causal ? 0 : right)},
                   DType::Bool));
    }
    return bias;
  }

  Op& op_;
  Draft& d_;
  ValueId q_;
  ValueId k_;
  ValueId v_;
  std::int64_t past_ = 0;
};

void rotary_embedding(Op& op) {
  Draft& d = op.draft;
  const ValueId x = by_heads(op, 0, "num_heads");
  const Dims shape = d.shape(x);
  std::int64_t width = op.integer("rotary_embedding_dim", 0);
  if (width == 0) width = shape[3];
  require(width > 0 && width <= shape[3] && width % 2 == 0,
          "its rotary_embedding_dim must be even, and within a head");
  const auto angles = [&](std::size_t index) {
    ValueId table = op.float_input(index);
    if (op.has(3)) {
      const Dims ids = d.shape(op.input(3));
      require(ids.size() == 2 && d.rank(table) == 2 && d.elements(table) > 0,
              "its position_ids and caches must be matrices");
      table = graph::take(op.graph, table, d.along(op.input(3), 0, 2), 0);
      table = d.reshape(table, {ids[0], ids[1], d.shape(table)[1]});
    }
    require(d.rank(table) == 3 && d.shape(table)[2] == width / 2,
            "its caches must be half as wide as what it rotates");
    return with_axes(d, table, {1});
  };
  const ValueId cos = angles(1);
  const ValueId sin = angles(2);
  const bool interleaved = op.flag("interleaved");
  const std::int64_t step = interleaved ? 2 : 1;
  const ValueId a = graph::slice(op.graph, x, 3, 0, width / 2, step);
  const ValueId b = graph::slice(op.graph, x, 3, interleaved ? 1 : width / 2, width / 2, step);
  std::vector halves{
      d.map(Opcode::Sub, {d.map(Opcode::Mul, {a, cos}), d.map(Opcode::Mul, {b, sin})}),
      d.map(Opcode::Add, {d.map(Opcode::Mul, {a, sin}), d.map(Opcode::Mul, {b, cos})})};
  for (ValueId& half : halves) half = with_axes(d, half, {interleaved ? 4 : 3});
  const ValueId turned =
      d.reshape(d.concat(halves, interleaved ? 4 : 3), {shape[0], shape[1], shape[2], width});
  const ValueId rest = graph::slice(op.graph, x, 3, width, shape[3] - width);
  op.output(like_first_input(op, d.concat({turned, rest}, 3)));
}

}  // namespace

void add_attention_rules(Rules& rules) {
  rules["Attention"] = {[](Op& op) { Attender(op).run(); }};
  rules["RotaryEmbedding"] = {rotary_embedding};
}

}  // namespace aoe::onnx
