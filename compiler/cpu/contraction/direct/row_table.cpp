#include "compiler/cpu/contraction/direct/row_table.h"

#include <algorithm>

#include "compiler/cpu/contraction/open_loops.h"

namespace aoe::compiler::cpu::contraction {

using ir::Expr;

RowTable::RowTable(const LoopNest& nest, const TaskWork& work)
    : part_(nest.part),
      rows_(nest.code.let("rows", size_of(work.row_extents))),
      lists_(part_.offsets.size()) {
  ir::Builder& code = nest.code;
  const ir::Range& tiles = work.tiles[SlotA];
  const std::int64_t height = nest.blocking.rows.tile;
  const Expr first = code.let("first_row", tiles.begin * height);
  const Expr count = code.let("row_count", ir::min(tiles.count * height, rows_ - first));
  // The lists share one allocation, so that one register addresses them all.
  const std::int64_t length = tiles.max_count * height;
  const auto needed = std::ranges::count(part_.row_steps, false, &std::optional<Expr>::has_value);
  const Expr storage = code.local("row_storage", 2 * needed * length);
  Expr next = code.let("row_lists", ir::cast(ir::kInt64.pointer(), storage) - first);
  for (std::size_t slot = 0; slot < lists_.size(); ++slot) {
    if (part_.row_steps[slot]) continue;
    lists_[slot] = next;
    next = next + length;
  }
  each_line(code, work.row_extents, {first, count}, [&](const Line& line) {
    Offsets offsets = advance(Offsets(lists_.size()), part_.rows, line.position);
    for (std::size_t slot = 0; slot < lists_.size(); ++slot) {
      if (lists_[slot]) offsets[slot] = code.var("offset", offsets[slot]);
    }
    const Expr begin = code.let("begin", first + line.before);
    code.loop("row", begin, code.let("end", begin + line.count), 1, [&](const Expr& row) {
      for (std::size_t slot = 0; slot < lists_.size(); ++slot) {
        const std::optional<Expr>& list = lists_[slot];
        if (!list) continue;
        code.assign(ir::element(*list, row), offsets[slot]);
        code.assign(offsets[slot], offsets[slot] + part_.rows.back().stride(slot));
      }
    });
  });
}

TileUnit RowTable::unit(const Expr& row) const {
  TileUnit result{Offsets(lists_.size()), 1};
  for (std::size_t slot = 0; slot < lists_.size(); ++slot) {
    const std::optional<Expr>& list = lists_[slot];
    result.offsets[slot] = list ? ir::element(*list, row) : row * part_.row_steps[slot].value_or(0);
  }
  return result;
}

}  // namespace aoe::compiler::cpu::contraction
