// The steps that attention and its gradient share, for the one head that a task works on.
//
// Queries are processed in panels, and keys in blocks. Everything that has a value for each query
// is kept transposed in a scratch matrix, with one lane for each query of the panel. A softmax over
// the keys then goes down the rows and needs no operation across lanes. Keys and values are only
// read one float at a time, so their strides do not matter.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/cpu/attention/layer.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::attention {

/// A matrix that has a row for each token.
struct Matrix {
  ir::Expr data;
  std::int64_t width = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  [[nodiscard]] Matrix from(const ir::Expr& row) const {
    return {data + row * row_stride, width, row_stride, column_stride};
  }
};

void copy_rows(ir::Builder& code, const Matrix& to, const Matrix& from, const ir::Expr& rows);

/// One head of a tensor whose first two axes are the batch and the head. The logsumexp becomes a
/// matrix of one column.
Matrix head_of(ir::Builder& code, const AttentionLayer& layer, graph::ValueId id,
               const ir::Expr& head);

struct Panel {
  ir::Expr first;
  std::int64_t queries = 0;
  std::int64_t vectors = 0;
};

class HeadEmitter {
 public:
  HeadEmitter(ir::Builder& code, const AttentionLayer& layer, const AttentionSchedule& schedule,
              const ir::Expr& task);

  [[nodiscard]] const Matrix& keys() const { return keys_; }
  [[nodiscard]] const Matrix& values() const { return values_; }
  [[nodiscard]] const ir::Expr& scale() const { return scale_; }
  [[nodiscard]] std::int64_t block_keys() const { return block_keys_; }
  /// The distance in floats between the rows of a scratch matrix.
  [[nodiscard]] std::int64_t pitch() const { return pitch_; }
  [[nodiscard]] Matrix tensor(graph::ValueId id) const;

  [[nodiscard]] ir::Expr allocate(const std::string& name, std::int64_t rows) const;
  [[nodiscard]] ir::Expr at(const ir::Expr& scratch, const ir::Expr& row,
                            std::int64_t vector) const;

  void for_panels(const std::function<void(const Panel&)>& body) const;
  /// Loops over the blocks that have any key that the panel may attend to.
  void for_blocks(const Panel& panel, const std::function<void(const ir::Range&)>& body) const;
  /// Calls `body(first key within the block, key count)` for each register tile. It also prefetches
  /// the next head of the tensors in `ahead`.
  void for_key_tiles(const Panel& panel, const ir::Range& block,
                     const std::vector<graph::ValueId>& ahead,
                     const std::function<void(const ir::Expr&, std::int64_t)>& body) const;

  /// Transposes the panel's rows of `from` into a scratch matrix. Lanes past the last query are
  /// zero.
  void read(const Panel& panel, const ir::Expr& scratch, const Matrix& from) const;
  /// The reverse of `read`. It does nothing if the result is not an output of the subgraph.
  void write(const Panel& panel, graph::ValueId result, const ir::Expr& scratch) const;
  void rescale(const Panel& panel, const ir::Expr& scratch, std::int64_t rows,
               const std::function<ir::Expr(std::int64_t vector)>& factor) const;

  /// Fills `scores` with the scaled and masked scores, and updates the running maximum `row_max`.
  void score(const Panel& panel, const ir::Range& block, const ir::Expr& scores,
             const std::vector<graph::ValueId>& ahead,
             const std::optional<ir::Expr>& row_max = std::nullopt) const;
  /// to[key] = Σ over columns of by[key][column] · scratch[column]
  void multiply_by_keys(const Panel& panel, const ir::Range& block, const ir::Expr& to,
                        const Matrix& by, const ir::Expr& scratch,
                        const std::vector<graph::ValueId>& ahead) const;
  /// to[column] = Σ over keys of by[key][column] · scratch[key], for this block and the earlier
  /// ones. `finite` must be `may_multiply_hidden(by)`.
  void sum_over_keys(const Panel& panel, const ir::Range& block, const ir::Expr& to,
                     const Matrix& by, const ir::Expr& scratch, const ir::Expr& finite) const;

  /// Register tiles do not skip the pairs that causal attention hides, but multiply them by a
  /// weight of zero. This returns whether that is safe: whether the first `rows` rows of the other
  /// factor are finite.
  [[nodiscard]] ir::Expr may_multiply_hidden(const Matrix& matrix, std::int64_t rows) const;
  /// The number of keys that register tiles read in causal attention.
  [[nodiscard]] std::int64_t keys_read() const;
  /// For causal attention, zeroes the lanes of the queries that come before each key of the block.
  void clear_hidden(const Panel& panel, const ir::Range& block, const ir::Expr& scratch) const;

 private:
  [[nodiscard]] Matrix packed(const std::string& name, const Matrix& matrix) const;
  /// The register tile that multiplies `rows` rows of `by` with a scratch matrix, which has a row
  /// for each column of `by`.
  [[nodiscard]] RegisterTile product(const Panel& panel, const Matrix& by, std::int64_t rows,
                                     const ir::Expr& depth, const ir::Expr& scratch) const;
  void prefetch_next_head(const Panel& panel, graph::ValueId id, const ir::Expr& key,
                          std::int64_t rows) const;
  /// Transposes a block of the mask into scratch, unless the mask is the same for every query.
  void read_mask(const Panel& panel, const ir::Range& block, const Matrix& mask,
                 const ir::Expr& scratch) const;
  /// `row` is the index of the tile's first key within the block, and `key` is its index within the
  /// head.
  void mask_tile(const Panel& panel, const Sums& sums, const ir::Expr& row, const ir::Expr& key,
                 const ir::Expr& scores) const;
  /// A slow `sum_over_keys` that skips the pairs that causal attention hides.
  void sum_over_visible_keys(const Panel& panel, const ir::Range& block, const ir::Expr& to,
                             const Matrix& by, const ir::Expr& scratch) const;

  ir::Builder& code_;
  const AttentionLayer& layer_;
  const AttentionSchedule& schedule_;
  std::int64_t pitch_;
  std::int64_t block_keys_;
  ir::Expr head_;
  ir::Expr part_;
  ir::Expr scale_;
  Matrix keys_;
  Matrix values_;
  std::optional<Matrix> mask_;
  std::optional<Matrix> fill_;
  ir::Expr fill_scratch_;
  ir::Expr queries_;  ///< The current panel's queries, transposed and scaled.
};

/// False for a result of the operator that is not an output of the subgraph.
bool is_buffer(const AttentionLayer& layer, graph::ValueId id);

}  // namespace aoe::compiler::cpu::attention
