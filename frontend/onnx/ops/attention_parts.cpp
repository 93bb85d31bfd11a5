#include "frontend/onnx/ops/attention_parts.h"

#include <cmath>
#include <limits>

#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

}  // namespace

ValueId split_heads(ModelBuilder& b, ValueId x, std::int64_t heads) {
  const Dims shape = b.shape(x);
  require(shape.size() == 3, "its query, key and value must have 3 axes");
  require(heads > 0 && shape[2] > 0 && shape[2] % heads == 0,
          "its heads do not divide its hidden size");
  return graph::permute(b.graph, b.reshape(x, {shape[0], shape[1], heads, shape[2] / heads}),
                        {0, 2, 1, 3});
}

ValueId merge_heads(ModelBuilder& b, ValueId x) {
  const Dims shape = b.shape(x);
  return b.reshape(graph::permute(b.graph, x, {0, 2, 1, 3}),
                   {shape[0], shape[2], shape[1] * shape[3]});
}

ValueId after_past(NodeContext& op, std::size_t past, ValueId x) {
  if (!op.has(past)) return x;
  const std::size_t rank = op.builder.rank(x);
  Dims wanted = op.builder.shape(x);
  const Dims given = op.builder.shape(op.float_input(past));
  if (given.size() == rank) wanted[rank - 2] = given[rank - 2];
  require(given == wanted,
          "its past " + op.input_name(past) + " may differ from the new tokens only in length");
  return op.builder.concat({op.input(past), x}, rank - 2);
}

ValueId table_rows(NodeContext& op, ValueId table, ValueId indices) {
  return op.apply_plain_rule("Gather", {table, indices});
}

ValueId rotate_heads(ModelBuilder& b, ValueId x, ValueId cos, ValueId sin, bool interleaved) {
  const Dims shape = b.shape(x);
  require(b.rank(cos) == 3 && b.shape(cos) == b.shape(sin),
          "its cos and sin caches must be alike, with a row for each position");
  const std::int64_t half = b.shape(cos)[2];
  require(half > 0 && 2 * half <= shape[3], "its caches must be half as wide as what it rotates");
  cos = unsqueeze(b, cos, {1});
  sin = unsqueeze(b, sin, {1});
  const std::int64_t step = interleaved ? 2 : 1;
  const ValueId x1 = graph::slice(b.graph, x, 3, 0, half, step);
  const ValueId x2 = graph::slice(b.graph, x, 3, interleaved ? 1 : half, half, step);
  std::vector halves{
      b.map(Opcode::Sub, {b.map(Opcode::Mul, {x1, cos}), b.map(Opcode::Mul, {x2, sin})}),
      b.map(Opcode::Add, {b.map(Opcode::Mul, {x1, sin}), b.map(Opcode::Mul, {x2, cos})})};
  if (interleaved) {
    for (ValueId& part : halves) part = unsqueeze(b, part, {4});
    halves = {b.reshape(b.concat(halves, 4), {shape[0], shape[1], shape[2], 2 * half})};
  }
  halves.push_back(graph::slice(b.graph, x, 3, 2 * half, shape[3] - 2 * half));
  return b.concat(halves, 3);
}

ValueId mask_as_bias(NodeContext& op, ValueId mask, const Dims& scores) {
  ModelBuilder& b = op.builder;
  const Dims shape = b.shape(mask);
  const std::int64_t batch = scores[0];
  mask = b.cast(mask, DType::Float32);
  ValueId limit = b.number(0);
  if (shape == Dims{batch}) {
    mask = b.along(mask, 0, 4);
    limit = b.cast(b.positions(scores[3], 3, 4), DType::Float32);
  } else {
    require(shape == Dims{batch, scores[3]} || shape == Dims{batch, scores[2], scores[3]},
            "its mask must be [batch], [batch, key] or [batch, query, key]");
    mask = b.reshape(mask, {batch, 1, shape.size() == 3 ? scores[2] : 1, scores[3]});
  }
  const ValueId masked = b.number(op.real("mask_filter_value", -10000));
  return b.map(Opcode::Where, {b.map(Opcode::Gt, {mask, limit}, DType::Bool), b.number(0), masked},
               DType::Float32);
}

AttentionBuilder::AttentionBuilder(ModelBuilder& b, ValueId q, ValueId k, ValueId v,
                                   std::int64_t past)
    : b_(b), q_(q), k_(k), v_(v), past_(past) {
  const std::int64_t heads = b.shape(k)[1];
  require(heads > 0 && b.shape(q)[1] % heads == 0, "its key heads do not divide its query heads");
}

Dims AttentionBuilder::score_shape() const {
  Dims shape = b_.shape(q_);
  shape[3] = b_.shape(k_)[2];
  return shape;
}

double AttentionBuilder::scale_or_default(double scale) const {
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(b_.shape(q_)[3]));
}

void AttentionBuilder::add_bias(ValueId bias) {
  require(broadcast_shapes(b_.shape(bias), score_shape()) == score_shape(),
          "its mask or attention bias does not broadcast to its scores");
  bias_ = bias_ ? b_.map(Opcode::Add, {*bias_, bias}) : bias;
}

void AttentionBuilder::allow(ValueId allowed) {
  bias_ = b_.map(Opcode::Where, {allowed, bias_.value_or(b_.number(0)), b_.number(kHiddenScore)},
                 DType::Float32);
}

void AttentionBuilder::set_key_counts(ValueId counts) { key_counts_ = b_.along(counts, 0, 4); }

void AttentionBuilder::set_window(std::int64_t left, std::int64_t right) {
  left_ = left;
  right_ = right;
}

void AttentionBuilder::mask_positions() {
  if (left_ < 0 && right_ < 0 && !key_counts_) return;
  const Dims shape = score_shape();
  auto [query, key] = b_.mask_positions(shape[2], shape[3], 4, !key_counts_);
  if (key_counts_) {
    allow(b_.map(Opcode::Lt, {key, *key_counts_}, DType::Bool));
    query = b_.map(
        Opcode::Add,
        {query, b_.map(Opcode::Sub, {*key_counts_, b_.number(static_cast<double>(shape[2]))})});
  } else if (past_ > 0) {
    query = b_.map(Opcode::Add, {query, b_.number(static_cast<double>(past_))});
  }
  const auto within = [&](ValueId later, ValueId earlier, std::int64_t most) {
    if (most < 0) return;
    allow(b_.map(Opcode::Le, {b_.map(Opcode::Sub, {later, earlier}), b_.integers({most}, Dims{})},
                 DType::Bool));
  };
  within(query, key, left_);
  within(key, query, right_);
}

ValueId AttentionBuilder::result(ValueId scale, double cap) {
  if (cap > 0) return steps(scale, cap).back();
  const Dims shape = score_shape();
  std::int64_t causal = 0;
  if (right_ == 0 && !key_counts_ && (past_ == 0 || past_ + shape[2] == shape[3])) {
    causal = past_ == 0 ? 1 : 2;
    right_ = -1;
  }
  mask_positions();
  std::vector<ValueId> operands{q_, k_, v_, scale};
  if (bias_) operands.push_back(b_.with_rank(*bias_, 4));
  return b_.graph.add(Opcode::Attention, operands, {{"causal", Dims{causal}}},
                      {graph::contiguous({shape[0], shape[1], shape[2], b_.shape(v_)[3]}),
                       graph::contiguous({shape[0], shape[1], shape[2]})})[0];
}

std::vector<ValueId> AttentionBuilder::steps(ValueId scale, double cap) {
  mask_positions();
  const Dims times{1, b_.shape(q_)[1] / b_.shape(k_)[1], 1, 1};
  const ValueId k = graph::transpose(b_.graph, repeat(b_, k_, times, Repeat::Elements));
  const ValueId scaled = b_.map(Opcode::Mul, {b_.graph.add(Opcode::Matmul, {q_, k}), scale});
  ValueId capped = scaled;
  if (cap > 0) {
    const ValueId ratio = b_.map(Opcode::Div, {scaled, b_.number(cap)});
    capped = b_.map(Opcode::Mul, {b_.map(Opcode::Tanh, {ratio}), b_.number(cap)});
  }
  const ValueId masked = bias_ ? b_.map(Opcode::Add, {capped, *bias_}) : capped;
  require(b_.shape(masked) == b_.shape(scaled), "its mask does not broadcast to its scores");
  ValueId weights = graph::softmax(b_.graph, masked, 3);
  if (bias_) {
    const ValueId most = b_.graph.add(Opcode::Amax, {masked}, {{"axes", Dims{3}}});
    const ValueId hidden = b_.map(Opcode::Eq, {most, b_.number(kHiddenScore)});
    weights = b_.map(Opcode::Where, {hidden, b_.number(0), weights});
  }
  const ValueId v = repeat(b_, v_, times, Repeat::Elements);
  return {scaled, capped, masked, weights, b_.graph.add(Opcode::Matmul, {weights, v})};
}

}  // namespace aoe::onnx
