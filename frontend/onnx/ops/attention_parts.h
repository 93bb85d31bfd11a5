// What the rules for attention and rotary embedding share. Each part adds the same nodes at every
// length, with no table that depends on it, so that lengths may be open.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "frontend/onnx/node_context.h"

namespace aoe::onnx {

/// [batch, token, head × width] as [batch, head, token, width], and back.
ValueId split_heads(ModelBuilder& b, ValueId x, std::int64_t heads);
ValueId merge_heads(ModelBuilder& b, ValueId x);
/// Puts the node's input `past`, if it has one, before the tokens of `x`.
ValueId after_past(NodeContext& op, std::size_t past, ValueId x);

/// Rows of a table. An index out of range is an error, at conversion if the indices are known.
ValueId table_rows(NodeContext& op, ValueId table, ValueId indices);

/// Rotates the first columns of each head of `x`. `cos` and `sin` are [batch or 1, token, half of
/// those columns]. A pair is two neighbours if `interleaved`, and else one column of each half.
ValueId rotate_heads(ModelBuilder& b, ValueId x, ValueId cos, ValueId sin, bool interleaved);

/// Turns one of ONNX Runtime's masks into a bias for scores of this shape.
ValueId mask_as_bias(NodeContext& op, ValueId mask, const Dims& scores);

/// Attention over [batch, head, token, width]. k and v may have fewer heads than q.
class AttentionBuilder {
 public:
  /// `past` is the key that the first query is level with.
  AttentionBuilder(ModelBuilder& b, ValueId q, ValueId k, ValueId v, std::int64_t past);

  [[nodiscard]] Dims score_shape() const;
  /// The factor that ONNX Runtime's operators use: their attribute `scale`, unless that is 0.
  [[nodiscard]] double scale_or_default(double scale) const;

  void add_bias(ValueId bias);
  /// Hides the pairs for which `allowed` is false.
  void allow(ValueId allowed);
  /// Each sample has only so many keys, and its last query is level with the last of those.
  void set_key_counts(ValueId counts);
  /// A query sees at most this many keys before its own, and after it. −1 is no limit.
  void set_window(std::int64_t left, std::int64_t right);

  /// If `cap` is positive, the scores are limited to it by a tanh.
  ValueId result(ValueId scale, double cap);
  /// The scores after scaling, capping, masking and the softmax, and then the result.
  std::vector<ValueId> steps(ValueId scale, double cap);

 private:
  /// Adds the window and the key counts to the bias.
  void mask_positions();

  ModelBuilder& b_;
  ValueId q_;
  ValueId k_;
  ValueId v_;
  std::int64_t past_;
  std::int64_t left_ = -1;
  std::int64_t right_ = -1;
  std::optional<ValueId> key_counts_;
  std::optional<ValueId> bias_;
};

}  // namespace aoe::onnx
