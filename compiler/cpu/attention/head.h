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

#include "compiler/cpu/attention/matrix.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::attention {

struct Panel {
  ir::Expr first;
  ir::Expr queries;
  std::int64_t vectors = 0;
  std::int64_t rows = 0;  ///< The height of its register tiles.
};

/// The panels of a head whose sizes are open. All but the last few have the schedule's width, and
/// those have one vector each, so that two copies of the code serve every length.
struct OpenPanels {
  OpenPanels(ir::Builder& code, const AttentionLayer& layer, const AttentionSchedule& schedule);

  ir::Expr wide;
  ir::Expr all;
};

/// The tasks that share the panels of one head.
ir::Expr part_count(ir::Builder& code, const AttentionLayer& layer,
                    const AttentionSchedule& schedule);

class HeadEmitter {
 public:
  /// The rows of a register tile, counted from its first.
  using TileRows = std::vector<ir::Expr>;

  HeadEmitter(ir::Builder& code, const AttentionLayer& layer, const AttentionSchedule& schedule,
              const ir::Expr& task);

  [[nodiscard]] const Matrix& keys() const { return keys_; }
  [[nodiscard]] const Matrix& values() const { return values_; }
  /// The current panel's queries, as `score` reads them.
  [[nodiscard]] const ir::Expr& queries() const { return queries_; }
  [[nodiscard]] const ir::Expr& scale() const { return scale_; }
  [[nodiscard]] std::int64_t block_keys() const { return block_keys_; }
  /// The distance in floats between the rows of a scratch matrix.
  [[nodiscard]] std::int64_t pitch() const { return pitch_; }
  [[nodiscard]] Matrix tensor(graph::ValueId id) const;

  [[nodiscard]] ir::Expr allocate(const std::string& name, std::int64_t rows) const;
  [[nodiscard]] ir::Expr at(const ir::Expr& scratch, const ir::Expr& row,
                            std::int64_t vector) const;

  void for_panels(const std::function<void(const Panel&)>& body) const;
  /// Loops over the blocks that have any key that the panel may attend to, among the first `keys`.
  /// Only a kernel with open sizes may leave any out.
  void for_blocks(const Panel& panel, const ir::Expr& keys,
                  const std::function<void(const ir::Range&)>& body) const;
  /// Calls `body(first key within the block, rows)` for each register tile. It also prefetches the
  /// next head of the tensors in `ahead`. With open sizes, one copy of the code serves every
  /// partial tile, whose spare rows repeat the last key.
  void for_key_tiles(const Panel& panel, const ir::Range& block,
                     const std::vector<graph::ValueId>& ahead,
                     const std::function<void(const ir::Expr&, const TileRows&)>& body) const;
  /// `accumulate_tile` for such rows.
  void accumulate(const RegisterTile& tile, const TileRows& rows, const ir::Expr& result,
                  std::int64_t row_stride, bool adding) const;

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
  /// Dropout's factors for one key and one vector of the panel's queries. The layer must have a
  /// seed.
  [[nodiscard]] ir::Expr dropout_factors(const Panel& panel, const ir::Expr& key,
                                         std::int64_t vector) const;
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
  [[nodiscard]] ir::Expr may_multiply_hidden(const Matrix& matrix, const ir::Expr& rows) const;
  /// The number of keys after the past that register tiles read in causal attention.
  [[nodiscard]] ir::Expr keys_read() const;
  /// For causal attention, zeroes the lanes of the queries that come before each key of the block.
  void clear_hidden(const Panel& panel, const ir::Range& block, const ir::Expr& scratch) const;

 private:
  [[nodiscard]] Matrix packed(const std::string& name, const Matrix& matrix) const;
  /// The register tile that multiplies these rows of `by` with a scratch matrix, which has a row
  /// for each column of `by`.
  [[nodiscard]] RegisterTile product(const Panel& panel, const Matrix& by, const TileRows& rows,
                                     const ir::Expr& depth, const ir::Expr& scratch) const;
  void prefetch_next_head(const Panel& panel, graph::ValueId id, const ir::Expr& key,
                          std::int64_t rows) const;
  /// Transposes a block of the mask into scratch, unless the mask is the same for every query.
  void read_mask(const Panel& panel, const ir::Range& block, const Matrix& mask,
                 const ir::Expr& scratch) const;
  /// `row` is the index of the tile's first key within the block.
  void score_tile(const Panel& panel, const ir::Range& block, const ir::Expr& row,
                  const TileRows& rows, const ir::Expr& scores,
                  const std::optional<ir::Expr>& row_max) const;
  /// `key` is the index of the tile's first key within the head.
  void mask_tile(const Panel& panel, const Sums& sums, const ir::Expr& row, const TileRows& rows,
                 const ir::Expr& key, const ir::Expr& scores) const;
  /// `value` belongs to the panel's queries from `lane` on. Zeroes it for those that come before
  /// `key`.
  [[nodiscard]] ir::Expr unless_hidden(const Panel& panel, const ir::Expr& lane,
                                       const ir::Expr& key, const ir::Expr& value) const;
  /// A slow `sum_over_keys` that skips the pairs that causal attention hides.
  void sum_over_visible_keys(const Panel& panel, const ir::Range& block, const ir::Expr& to,
                             const Matrix& by, const ir::Expr& scratch) const;

  ir::Builder& code_;
  const AttentionLayer& layer_;
  const AttentionSchedule& schedule_;
  std::int64_t pitch_;
  std::int64_t block_keys_;
  ir::Expr parts_;
  ir::Expr head_;
  ir::Expr part_;
  ir::Expr scale_;
  Matrix keys_;
  Matrix values_;
  std::optional<Matrix> mask_;
  std::optional<Matrix> fill_;
  ir::Expr fill_scratch_;
  ir::Expr random_key_;
  ir::Expr dropout_rate_;
  ir::Expr dropout_scale_;
  ir::Expr queries_;  ///< The current panel's queries, transposed and scaled.
};

}  // namespace aoe::compiler::cpu::attention
