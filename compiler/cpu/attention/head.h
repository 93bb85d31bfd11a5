// The steps that attention and its gradient share, for the head that one task works on.
//
// Queries are taken a panel at a time, and keys a block at a time. Whatever has a value per query
// is held in a *sheet*: rows of scratch whose lanes are the panel's queries. A softmax over the
// keys is then a walk down the rows, with no operation across lanes, and keys and values are only
// ever read one float at a time, so their strides do not matter.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/cpu/attention/problem.h"
#include "compiler/cpu/contraction/micro_kernel.h"

namespace aoe::kernels::attention {

/// A row for each token.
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

/// One head of a tensor whose first axes are the batch and the head. Logsumexp has one column.
Matrix head_of(ir::Builder& code, const Problem& problem, graph::ValueId id, const ir::Expr& head);

struct Panel {
  ir::Expr first;
  std::int64_t queries = 0;
  std::int64_t vectors = 0;
};

class Head {
 public:
  Head(ir::Builder& code, const Problem& problem, const Schedule& schedule, const ir::Expr& task);

  [[nodiscard]] const Matrix& keys() const { return keys_; }
  [[nodiscard]] const Matrix& values() const { return values_; }
  [[nodiscard]] const ir::Expr& scale() const { return scale_; }
  [[nodiscard]] std::int64_t block_keys() const { return block_keys_; }
  /// The floats from one row of a sheet to the next.
  [[nodiscard]] std::int64_t pitch() const { return pitch_; }
  [[nodiscard]] Matrix tensor(graph::ValueId id) const;

  [[nodiscard]] ir::Expr sheet(const std::string& name, std::int64_t rows) const;
  [[nodiscard]] ir::Expr at(const ir::Expr& sheet, const ir::Expr& row, std::int64_t vector) const;

  void for_panels(const std::function<void(const Panel&)>& body) const;
  /// The blocks that hold a key to which the panel may attend.
  void for_blocks(const Panel& panel, const std::function<void(const ir::Range&)>& body) const;
  /// `body(first key within the block, how many)`. Meanwhile it fetches the next head of `ahead`.
  void for_key_tiles(const Panel& panel, const ir::Range& block,
                     const std::vector<graph::ValueId>& ahead,
                     const std::function<void(const ir::Expr&, std::int64_t)>& body) const;

  /// Transposes the panel's rows of `from` into a sheet. Lanes past the last query are zero.
  void read(const Panel& panel, const ir::Expr& sheet, const Matrix& from) const;
  /// The reverse. It writes nothing for a result that the subgraph does not keep.
  void write(const Panel& panel, graph::ValueId result, const ir::Expr& sheet) const;
  void rescale(const Panel& panel, const ir::Expr& sheet, std::int64_t rows,
               const std::function<ir::Expr(std::int64_t vector)>& factor) const;

  /// Fills a sheet with the scaled and masked scores, and raises `most` to their maximum.
  void score(const Panel& panel, const ir::Range& block, const ir::Expr& scores,
             const std::vector<graph::ValueId>& ahead,
             const std::optional<ir::Expr>& most = std::nullopt) const;
  /// to[key] = Σ by[key][column] · sheet[column]
  void project(const Panel& panel, const ir::Range& block, const ir::Expr& to, const Matrix& by,
               const ir::Expr& sheet, const std::vector<graph::ValueId>& ahead) const;
  /// to[column] = Σ by[key][column] · sheet[key], over this block and those before it.
  /// `finite` is `may_multiply_hidden` of `by`.
  void collect(const Panel& panel, const ir::Range& block, const ir::Expr& to, const Matrix& by,
               const ir::Expr& sheet, const ir::Expr& finite) const;

  /// Register tiles multiply the pairs that causal attention hides by a weight of zero. That is
  /// right only if the other factors, the first `rows` rows of the matrix, are finite.
  [[nodiscard]] ir::Expr may_multiply_hidden(const Matrix& matrix, std::int64_t rows) const;
  /// The keys that any tile reads.
  [[nodiscard]] std::int64_t keys_read() const;
  /// Zeroes the lanes of the queries that come before each key of the block.
  void clear_hidden(const Panel& panel, const ir::Range& block, const ir::Expr& sheet) const;

 private:
  [[nodiscard]] Matrix packed(const std::string& name, const Matrix& matrix) const;
  /// Of `rows` rows of `by` with a sheet, which has a row for each of their columns.
  [[nodiscard]] Tile product(const Panel& panel, const Matrix& by, std::int64_t rows,
                             const ir::Expr& depth, const ir::Expr& sheet) const;
  void fetch_ahead(const Panel& panel, graph::ValueId id, const ir::Expr& key,
                   std::int64_t rows) const;
  /// A mask that differs between queries is transposed into a sheet.
  void read_mask(const Panel& panel, const ir::Range& block, const Matrix& mask,
                 const ir::Expr& sheet) const;
  /// `row` is the tile's first key within the block, and `key` the same within the head.
  void mask_tile(const Panel& panel, const Sums& sums, const ir::Expr& row, const ir::Expr& key,
                 const ir::Expr& scores) const;
  /// `collect` without register tiles. It leaves out the hidden pairs.
  void collect_visible(const Panel& panel, const ir::Range& block, const ir::Expr& to,
                       const Matrix& by, const ir::Expr& sheet) const;

  ir::Builder& code_;
  const Problem& problem_;
  const Schedule& schedule_;
  std::int64_t pitch_;
  std::int64_t block_keys_;
  ir::Expr head_;
  ir::Expr part_;
  ir::Expr scale_;
  Matrix keys_;
  Matrix values_;
  std::optional<Matrix> mask_;
  std::optional<Matrix> fill_;
  ir::Expr fill_sheet_;
  ir::Expr queries_;  ///< The sheet of the current panel's queries, scaled.
};

/// False of a result of the operator that the subgraph does not keep.
bool is_buffer(const Problem& problem, graph::ValueId id);

}  // namespace aoe::kernels::attention
