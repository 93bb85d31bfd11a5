#include "compiler/cpu/row_blocks.h"

#include <utility>

#include "compiler/cpu/sizes.h"
#include "compiler/knobs.h"

namespace aoe::compiler::cpu {

using ir::Expr;

RowBlocks::RowBlocks(Expr all_rows, const Expr& block_rows)
    : rows(std::move(all_rows)),
      size(block_rows),
      count(block_count(rows, size)),
      max_size(block_rows.constant().value_or(0)) {}

RowBlocks::RowBlocks(ir::Builder& code, const Expr& all_rows, std::int64_t tile_rows,
                     std::int64_t most_tiles, const Expr& multiple)
    : rows(code.derived("all_rows", all_rows)), max_size(tile_rows * most_tiles) {
  const Expr wanted = block_count(block_count(rows, max_size), multiple) * multiple;
  size = code.derived("block_rows", block_count(block_count(rows, tile_rows), wanted) * tile_rows);
  count = code.derived("row_blocks", block_count(rows, size));
}

ir::Range RowBlocks::block(ir::Builder& code, const std::string& name, const Expr& index) const {
  if (size.constant()) return code.block(name, index, max_size, rows);
  const Expr begin = code.let(name + "_begin", index * size);
  return {begin, code.let(name + "_count", ir::min(rows - begin, size)), max_size};
}

std::vector<std::int64_t> RowBlocks::possible_counts(std::int64_t tile_rows) const {
  if (!rows.constant()) return cpu::possible_counts(rows, tile_rows);
  return {max_size, (rows->integer - 1) % max_size + 1};
}

std::vector<std::int64_t> possible_counts(const Expr& count, std::int64_t tile) {
  return count.constant() ? std::vector{count->integer} : consecutive_values(1, tile);
}

}  // namespace aoe::compiler::cpu
