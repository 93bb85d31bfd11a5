// Attention, head by head, and embeddings.
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "graph/analysis/attention.h"
#include "graph/reference/array.h"
#include "graph/reference/parallel.h"
#include "graph/reference/random.h"

namespace aoe::graph::exact {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::int64_t head_size(const Array& array) { return array.shape[2] * array.shape[3]; }

Matrix head_of(const Array& array, std::int64_t head, bool transposed = false) {
  return {array.values.data() + head * head_size(array), array.shape[2], array.shape[3],
          transposed};
}

double* start_of(Array& array, std::int64_t head) {
  return array.values.data() + head * head_size(array);
}

/// The head of k or v that serves a head of q.
Matrix shared_head(const Array& array, const Array& q, std::int64_t head, bool transposed = false) {
  return head_of(array, head / (q.shape[1] / array.shape[1]), transposed);
}

/// The scaled and masked scores.
class Scores {
 public:
  Scores(const AttentionParams& params, const Operands& operands, const Array& q, const Array& k)
      : q_(q),
        k_(k),
        scale_(operands[params.scale]->values[0]),
        causal_(params.causal),
        past_(params.past(q.shape[2], k.shape[2])) {
    const Dims shape{q.shape[0], q.shape[1], q.shape[2], k.shape[2]};
    const auto broadcast = [&](std::size_t i) {
      return Broadcast{operands[i], Walker::broadcasting(operands[i]->shape, shape)};
    };
    if (params.fill) fill_ = broadcast(*params.fill);
    if (params.mask) mask_ = broadcast(*params.mask);
  }

  [[nodiscard]] std::vector<double> of(std::int64_t head) const {
    const std::int64_t keys = k_.shape[2];
    std::vector<double> scores(q_.shape[2] * keys);
    const std::int64_t count = std::ssize(scores);
    multiply_add(head_of(q_, head), shared_head(k_, q_, head, true), scores.data());
    for (double& score : scores) score *= scale_;
    if (fill_) {
      fill_->from(head * count).walk(count, [&](std::int64_t i, std::int64_t at) {
        if (fill_->array->values[at] != 0) scores[i] = fill_->array->values[at];
      });
    }
    if (mask_) {
      mask_->from(head * count).walk(count, [&](std::int64_t i, std::int64_t at) {
        scores[i] += mask_->array->values[at];
      });
    }
    for (std::int64_t i = 0; causal_ && i < count; ++i) {
      if (i % keys > i / keys + past_) scores[i] = -kInfinity;
    }
    return scores;
  }

 private:
  struct Broadcast {
    const Array* array;
    Walker walker;

    [[nodiscard]] Walker from(std::int64_t first) const {
      Walker moved = walker;
      moved.skip(first);
      return moved;
    }
  };

  const Array& q_;
  const Array& k_;
  double scale_;
  bool causal_;
  std::int64_t past_;
  std::optional<Broadcast> fill_;
  std::optional<Broadcast> mask_;
};

PartCost cost_of_head(const Array& q, const Array& v) {
  const std::int64_t pairs = q.shape[2] * v.shape[2];
  return {static_cast<double>(pairs * (q.shape[3] + v.shape[3])),
          2 * pairs * std::int64_t{sizeof(double)}};
}

/// Multiplies one head's matrix of queries by keys with dropout's factors, if there is dropout.
void drop(const AttentionParams& params, const Operands& operands, std::int64_t head,
          std::vector<double>& pairs) {
  if (!params.seed) return;
  const UniformStream stream(operands[*params.seed]->integer(0));
  const double rate = operands[*params.seed + 1]->values[0];
  auto position = static_cast<std::uint32_t>(head * std::ssize(pairs));
  for (double& pair : pairs) pair *= stream[position++] < rate ? 0 : 1 / (1 - rate);
}

/// Turns a row of scores into weights. Returns the largest score and the rest of the logsumexp, or
/// zeros if the weights are zeros.
std::pair<double, double> softmax_in_place(std::span<double> row, SoftmaxKind kind) {
  const bool masked = std::ranges::count(row, -kInfinity) == std::ssize(row);
  const double most = row.empty() ? 0 : std::ranges::max(row);
  double total = 0;
  for (double& score : row) total += score = std::exp(score - most);
  for (double& weight : row) weight /= total;
  if ((kind != SoftmaxKind::Plain && masked) ||
      (kind == SoftmaxKind::ZeroIfNan && std::isnan(total))) {
    std::ranges::fill(row, 0);
    return {0, 0};
  }
  return masked ? std::pair{-kInfinity, 0.0} : std::pair{most, std::log(total)};
}

/// `multiply_add` by a matrix with a row for each query and a column for each key. If `causal`, the
/// terms of later keys are left out: their factor is zero, but 0 × ∞ would be NaN.
void multiply_visible(bool causal, const Matrix& pairs, const Matrix& by, double* result,
                      std::int64_t past = 0) {
  const auto finite = [](const Matrix& matrix) {
    return std::all_of(matrix.data, matrix.data + matrix.rows * matrix.columns,
                       [](double value) { return std::isfinite(value); });
  };
  if (!causal || (finite(pairs) && finite(by))) return multiply_add(pairs, by, result);
  for (std::int64_t query = 0; query < pairs.rows; ++query) {
    for (std::int64_t key = 0; key < std::min(past + query + 1, pairs.columns); ++key) {
      const std::int64_t to = pairs.transposed ? key : query;
      const std::int64_t from = pairs.transposed ? query : key;
      for (std::int64_t i = 0; i < by.columns; ++i) {
        result[to * by.columns + i] +=
            pairs.data[query * pairs.columns + key] * by.data[from * by.columns + i];
      }
    }
  }
}

}  // namespace

std::vector<Array> attention(const Node& node, const Operands& operands) {
  const AttentionParams params = attention_params(node);
  const Array& q = *operands[0];
  const Array& v = *operands[2];
  const std::int64_t queries = q.shape[2];
  const std::int64_t keys = v.shape[2];
  const Scores scores(params, operands, q, *operands[1]);
  Array out = zeros({q.shape[0], q.shape[1], queries, v.shape[3]});
  Array norms = zeros(params.seed ? Dims{q.shape[0], q.shape[1], queries, 2}
                                  : Dims{q.shape[0], q.shape[1], queries});
  for_each_part(q.shape[0] * q.shape[1], cost_of_head(q, v), [&](std::int64_t head) {
    std::vector<double> weights = scores.of(head);
    for (std::int64_t i = 0; i < queries; ++i) {
      const std::int64_t row = head * queries + i;
      const auto [most, rest] =
          softmax_in_place(std::span(weights.data() + i * keys, keys), params.softmax);
      if (params.seed) {
        norms.values[2 * row] = most;
        norms.values[2 * row + 1] = rest;
      } else {
        norms.values[row] = most + rest;
      }
    }
    drop(params, operands, head, weights);
    multiply_visible(params.causal, {weights.data(), queries, keys}, shared_head(v, q, head),
                     start_of(out, head), params.past(queries, keys));
  });
  return {std::move(out), std::move(norms)};
}

std::vector<Array> attention_grad(const Node& node, const Operands& operands) {
  const AttentionParams params = attention_params(node);
  const Array& dout = *operands[0];
  const Array& q = *operands[1];
  const Array& k = *operands[2];
  const Array& v = *operands[3];
  const double scale = operands[6]->values[0];
  const std::int64_t queries = q.shape[2];
  const std::int64_t keys = v.shape[2];
  const std::int64_t width = v.shape[3];
  const Scores scores(params, operands, q, k);
  Array dq = zeros(q.shape);
  Array dk = zeros(k.shape);
  Array dv = zeros(v.shape);
  std::vector<double> head_squares(q.shape[0] * q.shape[1]);
  const std::vector<double>& norms = operands[5]->values;
  const std::int64_t group = q.shape[1] / std::max<std::int64_t>(k.shape[1], 1);
  const auto add_head = [&](std::int64_t head) {
    std::vector<double> weights = scores.of(head);
    std::vector<double> dscores(weights.size());
    double sum = 0;
    multiply_add(head_of(dout, head), shared_head(v, q, head, true), dscores.data());
    drop(params, operands, head, dscores);
    for (std::int64_t i = 0; i < queries; ++i) {
      const std::int64_t row = head * queries + i;
      const double* gradient = dout.values.data() + row * width;
      const double* out = operands[4]->values.data() + row * width;
      const double row_mean = std::inner_product(gradient, gradient + width, out, 0.0);
      for (std::int64_t at = i * keys; at < (i + 1) * keys; ++at) {
        weights[at] = std::exp(params.seed ? weights[at] - norms[2 * row] - norms[2 * row + 1]
                                           : weights[at] - norms[row]);
        sum += std::pow(scale * weights[at] * dscores[at], 2);
        dscores[at] = scale * weights[at] * (dscores[at] - row_mean);
      }
    }
    drop(params, operands, head, weights);
    multiply_visible(params.causal, {weights.data(), queries, keys, true}, head_of(dout, head),
                     start_of(dv, head / group));
    multiply_visible(params.causal, {dscores.data(), queries, keys}, shared_head(k, q, head),
                     start_of(dq, head));
    multiply_visible(params.causal, {dscores.data(), queries, keys, true}, head_of(q, head),
                     start_of(dk, head / group));
    head_squares[head] = sum;
  };
  for_each_part(k.shape[0] * k.shape[1], cost_of_head(q, v), [&](std::int64_t shared) {
    for (std::int64_t i = 0; i < group; ++i) add_head(shared * group + i);
  });
  const double squares = std::accumulate(head_squares.begin(), head_squares.end(), 0.0);
  // If a query sees only one key, `row_mean` cancels the whole gradient of its score.
  for (const auto& [gradient, other] : {std::pair{&dq, &k}, std::pair{&dk, &q}}) {
    const auto rows = static_cast<double>(q.shape[0] * gradient->shape[1] * gradient->shape[2]);
    gradient->noise.assign(gradient->values.size(),
                           std::sqrt(squares / rows) * root_mean_square(*other));
  }
  return {std::move(dq), std::move(dk), std::move(dv)};
}

Array embed(const Node& node, const Operands& operands, const Dims& shape) {
  const bool gradient = node.op == Opcode::EmbeddingGrad;
  const Array& source = *operands[0];
  const std::vector<double>& ids = operands[1]->values;
  const auto rows = static_cast<double>(gradient ? shape[0] : source.shape[0]);
  const std::int64_t skip = gradient ? node.ints("skip")[0] : -1;
  const std::int64_t width = shape[1];
  Array result = zeros(shape);
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
    if (ids[i] < 0 || ids[i] >= rows || ids[i] == static_cast<double>(skip)) continue;
    const auto row = static_cast<std::int64_t>(ids[i]);
    for (std::int64_t j = 0; j < width; ++j) {
      result.values[(gradient ? row : i) * width + j] +=
          source.values[(gradient ? i : row) * width + j];
    }
  }
  return result;
}

}  // namespace aoe::graph::exact
