#include "compiler/cpu/map_reduce/tasks.h"

#include <algorithm>

namespace aoe::compiler::cpu::map_reduce {
namespace {

using ir::Expr;

/// Every task adds up the results of all parts, so a long reduction does not get ever more of them.
std::int64_t most_reducing_parts(const ChainKnobs& settings, const TaskRule& rule) {
  return std::max(settings.parts, 32 * rule.threads);
}

/// Whether tasks may share a tile's passes. A reduction then needs a stage for each pass, so it is
/// shared against the knobs only if there can never be a tile for each thread.
bool shares_passes(const Chain& chain, const MapReduceSchedule& schedule, const TaskRule& rule) {
  if (schedule.settings.parts > 1) return true;
  const std::optional<std::int64_t> length = chain.actual_units(chain.pass_axes).constant();
  if (!chain.reduces()) return !length || *length * schedule.settings.jam >= 2 * rule.least_work;
  return !length && chain.actual_units(chain.outer_axes).constant() &&
         schedule.tiles < rule.threads;
}

/// The number of parts that the passes are long enough for.
Expr most_parts(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                const TaskRule& rule) {
  constexpr std::int64_t kLeastSteps = 16;
  if (!shares_passes(chain, schedule, rule)) return 1;
  const std::int64_t steps =
      std::min(chain.units(chain.pass_axes) / schedule.settings.parts, kLeastSteps);
  Expr most = ir::max(chain.actual_units(chain.pass_axes) / steps, 1);
  if (chain.reduces()) most = ir::min(most, most_reducing_parts(schedule.settings, rule));
  return code.derived("most_parts", most);
}

/// `ir::min` of two numbers that are at least 1.
Expr fewer(const Expr& a, const Expr& b) { return a.is(1) || b.is(1) ? 1 : ir::min(a, b); }

std::vector<Expr> tile_counts(ir::Builder& code, const Chain& chain, std::int64_t jam) {
  std::vector<Expr> grid;
  grid.reserve(chain.outer_axes.size());
  for (const std::size_t axis : chain.outer_axes) {
    const std::int64_t width = axis == chain.outer_axes.back() ? jam * chain.unit(axis) : 1;
    grid.push_back(code.derived("tiles", block_count(loop_extent(chain.axes[axis]), width)));
  }
  return grid;
}

}  // namespace

Expr chain_task_count(ir::Builder& code, const Chain& chain, const TaskRule& rule) {
  const Expr vectors = chain.actual_units(chain.outer_axes) * chain.actual_units(chain.pass_axes);
  return task_count(code, code.derived("vectors", vectors), rule);
}

PassTasks::PassTasks(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                     const TaskRule& rule)
    : tile_grid(tile_counts(code, chain, schedule.settings.jam)),
      blocks(code, schedule.tiles, schedule.settings.blocks),
      part_grid(schedule.part_grid.begin(), schedule.part_grid.end()),
      part_size(schedule.part_size.begin(), schedule.part_size.end()),
      parts(schedule.settings.parts) {
  const Expr tasks = chain_task_count(code, chain, rule);
  if (tasks.constant()) return;
  const Expr most = most_parts(code, chain, schedule, rule);
  blocks = Split(code, derived_volume(code, tile_grid), tasks / fewer(fewer(tasks, parts), most));
  Expr left = code.derived("parts", fewer(tasks / blocks.count(), most));
  for (std::size_t i = 0; i < chain.pass_axes.size(); ++i) {
    const std::size_t axis = chain.pass_axes[i];
    const std::int64_t width =
        axis == chain.pass_axes.back() ? schedule.settings.unroll * chain.unit(axis) : 1;
    const Expr steps = code.derived("steps", loop_extent(chain.axes[axis]) / width);
    part_grid[i] = code.derived("parts", fewer(left, ir::max(steps, 1)));
    part_size[i] = code.derived("share", block_count(steps, part_grid[i]) * width);
    left = code.derived("parts", block_count(left, part_grid[i]));
  }
  parts = derived_volume(code, part_grid);
}

Split band_parts(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                 const TaskRule& rule) {
  const ChainKnobs& settings = schedule.settings;
  const Expr rows = chain.actual_units(chain.pass_axes);
  if (rows.constant()) return {code, rows, settings.parts};
  const Expr tasks =
      ir::min(chain_task_count(code, chain, rule), most_reducing_parts(settings, rule));
  return {code, rows, ir::max(tasks, block_count(rows, kMaxTerms * settings.band))};
}

}  // namespace aoe::compiler::cpu::map_reduce
