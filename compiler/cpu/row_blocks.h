// Cuts the rows of a quantised kernel into the blocks of its tasks, at run time if they are open.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu {

struct RowBlocks {
  /// Blocks of `block_rows`.
  RowBlocks(ir::Expr all_rows, const ir::Expr& block_rows);
  /// Open rows, in even blocks of at most `most_tiles` whole tiles. As far as there are tiles, the
  /// number of blocks is a multiple of `multiple`.
  RowBlocks(ir::Builder& code, const ir::Expr& all_rows, std::int64_t tile_rows,
            std::int64_t most_tiles, const ir::Expr& multiple);

  [[nodiscard]] ir::Range block(ir::Builder& code, const std::string& name,
                                const ir::Expr& index) const;
  /// The rows that a block may have, for `for_tiles`.
  [[nodiscard]] std::vector<std::int64_t> possible_counts(std::int64_t tile_rows) const;

  ir::Expr rows;
  ir::Expr size;  ///< The last block may be smaller.
  ir::Expr count;
  std::int64_t max_size;  ///< 0 if it is not known.
};

/// What `for_tiles` must be told about `count`: its value, or every remainder if it is open.
std::vector<std::int64_t> possible_counts(const ir::Expr& count, std::int64_t tile);

}  // namespace aoe::compiler::cpu
