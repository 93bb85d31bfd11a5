// The attributes and optional operands of `attention` and `attention_grad`.
//
// The score of a query and a key is `scale · q·k`. A nonzero element of the fill replaces it, and
// then the mask is added. With `causal`, a query and a later key do not affect each other at all.
// The attribute is 1 if the first query is level with the first key, and 2 if the last query is
// level with the last key, as after a past. There are then at least as many keys as queries.
//
// k and v may have fewer heads than q. Each then serves a group of consecutive heads of q.
//
// With the attribute `dropout`, the last two operands are a seed and a rate p. A softmax weight is
// multiplied by 0 where `uniform` of the scores' shape is below p, and elsewhere by 1 / (1 − p).
// The logsumexp then has a fourth axis for its two terms: the largest score, and the rest. Their
// sum would lose the rest under a huge mask, as PyTorch does only without dropout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace aoe::graph {

/// The attribute `softmax`: which rows of scores get weights of zero instead of NaN.
enum class SoftmaxKind : std::uint8_t {
  ZeroIfMasked,  ///< Rows whose scores are all −∞, as in PyTorch. The default.
  Plain,         ///< No rows.
  ZeroIfNan,     ///< Every NaN row, as in `where(isnan(p), 0, p)`.
};

/// Only the forward operator may have a past, and the attributes `softmax` and `fill`.
struct AttentionParams {
  bool causal = false;
  bool after_past = false;  ///< Whether `causal` is 2.
  SoftmaxKind softmax = SoftmaxKind::ZeroIfMasked;
  /// Positions among the operands. k and v follow q. The mask and the fill broadcast to the scores.
  std::size_t q = 0;
  std::size_t scale = 0;
  std::optional<std::size_t> mask;
  std::optional<std::size_t> fill;  ///< Follows the mask, if the attribute `fill` is there.
  std::optional<std::size_t> seed;  ///< With dropout. The rate follows it.

  /// Query `i` is level with key `i + past(queries, keys)`.
  [[nodiscard]] std::int64_t past(std::int64_t queries, std::int64_t keys) const {
    return after_past ? keys - queries : 0;
  }
};

AttentionParams attention_params(const Node& node);

}  // namespace aoe::graph
