#include "compiler/cpu/window/tasks.h"

#include <algorithm>

namespace aoe::compiler::cpu::window {

using ir::Expr;

WindowTasks::WindowTasks(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
                         const Target& target)
    : tiles_(tiles),
      segmented_(tiles.columns.open() && tiles.rows.actual_tiles().is(1)),
      images_(layer.target.extent(0)),
      bands_per_image_(
          code.derived("bands", block_count(tiles.rows.actual_tiles(), tiles.schedule.band))),
      segments_(code, tiles.columns.actual_tiles(), 1),
      bands_(code.derived("bands", images_ * bands_per_image_)),
      split_(tiles.schedule.split) {
  const Expr pixels = images_ * layer.target.extent(2) * layer.target.extent(3);
  if (pixels.constant()) return;
  const std::int64_t typical = layer.target.type.elements() / layer.channels();
  const std::int64_t least = ir::ceil_div(typical * (kLeastParallelBytes / 2), layer.bytes());
  const Expr tasks = task_count(code, code.derived("pixels", pixels),
                                {tiles.tasks(), typical, least, target.threads});
  if (segmented_) {
    // Each segment loads the filter again, and rereads the pixels at its ends.
    constexpr std::int64_t kLeastTiles = 8;
    const std::int64_t tile_bytes =
        ir::ceil_div(layer.bytes(), layer.images() * tiles.columns.tiles());
    const std::int64_t longest = std::max(target.chip.l2_bytes / 4 / tile_bytes, kLeastTiles);
    const Expr length = tiles.columns.actual_tiles();
    const Expr for_tasks = ir::min(block_count(tasks, images_), length / kLeastTiles);
    segments_ = Split(code, length, ir::max(block_count(length, longest), for_tasks));
    bands_ = code.derived("bands", images_ * segments_.count());
  }
  // Tasks that divide the channels read memory with gaps, so more bands take their place.
  const Expr blocks = ir::max(tiles.blocks() * tiles.bands / bands_, 1);
  const Expr wanted = segmented_ ? tasks : ir::max(tasks / ir::min(blocks, tiles.blocks()), 1);
  split_ = code.derived("split", ir::min(wanted, bands_));
  strips_.emplace(code, tiles.strips, block_count(tasks, split_));
}

ir::Range WindowTasks::strips_of(ir::Builder& code, const Expr& block) const {
  return strips_ ? strips_->part(code, "strips", block)
                 : code.block("strips", block, tiles_.schedule.block, tiles_.strips);
}

WindowTasks::BandPlace WindowTasks::place_of(ir::Builder& code, const Expr& band) const {
  const std::vector<Expr> at =
      open_unflatten(code, band, std::vector{images_, bands_per_image_, segments_.count()}, "n");
  return {at[0], code.block("tiles", at[1], tiles_.schedule.band, tiles_.rows.actual_tiles()),
          segments_.part(code, "segment", at[2])};
}

}  // namespace aoe::compiler::cpu::window
