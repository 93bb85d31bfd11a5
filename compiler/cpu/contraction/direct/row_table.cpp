#include "compiler/cpu/contraction/direct/row_table.h"

#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu::contraction {

using ir::Expr;

RowTable::RowTable(const LoopNest& nest, const TaskWork& work)
    : nest_(nest), work_(work), rows_(nest.code.let("rows", size_of(work.row_extents))) {
  ir::Builder& code = nest.code;
  const Contraction& part = nest.part;
  const ir::Range& tiles = work.tiles[SlotA];
  const std::int64_t height = nest.blocking.rows.tile;
  own_.begin = code.let("first_row", tiles.begin * height);
  own_.count = code.let("row_count", ir::min(tiles.count * height, rows_ - own_.begin));
  own_.max_count = tiles.max_count * height;

  const bool padded = !nest.direct.lowering.bounds.empty();
  offsets_.resize(part.offsets.size() - (padded ? 2 : 0));
  for (std::size_t slot = padded ? SlotB : SlotA; slot < offsets_.size(); ++slot) {
    if (!part.row_steps[slot]) offsets_[slot] = make_lists(1);
  }
  const bool has_taps = padded && nest.total_steps > 0;
  if (has_taps) {
    const std::int64_t channels = part.depth.back().extent;
    taps_ = make_lists(nest.total_steps / channels);
    zeros_ = code.local("zeros", channels);
    emit_fill(code, zeros_, channels);
  }
  each_line(code, work.row_extents, own_, [&](const Line& line) {
    Offsets first = advance(Offsets(part.offsets.size()), part.rows, line.position);
    for (Expr& offset : first) offset = code.let("line_offset", offset);
    list_offsets(line, first);
    if (has_taps) list_taps(line, first);
  });
}

Expr RowTable::make_lists(std::int64_t count) {
  const Expr storage = nest_.code.local("row_storage", 2 * count * own_.max_count);
  return nest_.code.let("row_list", ir::cast(ir::kInt64.pointer(), storage) - own_.begin);
}

void RowTable::list_offsets(const Line& line, const Offsets& first) const {
  ir::Builder& code = nest_.code;
  for (std::size_t slot = 0; slot < offsets_.size(); ++slot) {
    const std::optional<Expr>& list = offsets_[slot];
    if (!list) continue;
    const Expr entries = code.let("entries", *list + (own_.begin + line.before));
    code.loop("j", line.count, [&](const Expr& j) {
      code.assign(ir::element(entries, j), first[slot] + j * nest_.part.rows.back().stride(slot));
    });
  }
}

void RowTable::list_taps(const Line& line, const Offsets& first) const {
  ir::Builder& code = nest_.code;
  const Contraction& part = nest_.part;
  const std::vector<StridedAxis> taps{part.depth.begin(), part.depth.end() - 1};
  const std::vector<Expr>& image = nest_.direct.lowering.tensors[SlotA].extents;
  const std::size_t column = first.size() - 1;
  const std::size_t row = column - 1;
  code.loop("tap", product_of(extents_of(taps)), [&](const Expr& tap) {
    Offsets start = advance(work_.start, taps, code.unflatten(tap, extents_of(taps), "tap_at"));
    for (const std::size_t slot : {std::size_t{SlotA}, row, column})
      start[slot] = code.let("tap_offset", start[slot] + first[slot]);
    const auto at = [&](std::size_t slot, const Expr& j) {
      return start[slot] + j * part.rows.back().stride(slot);
    };
    const auto within = [&](const Expr& j) {
      return ir::both(ir::inside(at(row, j), image[2]), ir::inside(at(column, j), image[3]));
    };
    const Expr entries =
        code.let("entries", taps_ + (tap * own_.max_count + own_.begin + line.before));
    const auto fill = [&](bool checked) {
      code.loop("j", line.count, [&](const Expr& j) {
        const Expr pointer =
            ir::select(checked ? within(j) : 1, nest_.pointers[SlotA] + at(SlotA, j), zeros_);
        code.assign(ir::element(entries, j), ir::cast(ir::kIndex, pointer));
      });
    };
    code.when(
        ir::both(within(0), within(line.count - 1)), [&] { fill(false); }, [&] { fill(true); });
  });
}

TileUnit RowTable::unit(const Expr& row) const {
  TileUnit result{.offsets = Offsets(nest_.part.offsets.size()), .active = 1, .number = row};
  for (std::size_t slot = 0; slot < offsets_.size(); ++slot) {
    const std::optional<Expr>& list = offsets_[slot];
    result.offsets[slot] =
        list ? ir::element(*list, row) : row * nest_.part.row_steps[slot].value_or(0);
  }
  return result;
}

std::vector<Expr> RowTable::at_tap(const TileSide& tile, const DepthBlock& block,
                                   const std::vector<Expr>& tap) const {
  const std::int64_t channels = nest_.part.depth.back().extent;
  Expr number = 0;
  for (std::size_t i = 0; i < tap.size(); ++i)
    number = number * nest_.block_axis(i).extent + tap[i];
  const Expr entries =
      nest_.code.let("tap_rows", taps_ + (block.first_step / channels + number) * own_.max_count);
  // A block has either whole taps, or some channels of one tap.
  const bool whole_taps = !tap.empty() || nest_.blocking.depth.size == channels;
  const Expr channel = whole_taps ? 0 : nest_.code.let("channel", block.first_step % channels);
  std::vector<Expr> pointers;
  pointers.reserve(tile.units.size());
  for (const TileUnit& one : tile.units)
    pointers.push_back(ir::cast(ir::kFloat32.pointer(), ir::element(entries, one.number)) +
                       channel);
  return pointers;
}

}  // namespace aoe::compiler::cpu::contraction
