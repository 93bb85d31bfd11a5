// A schedule's tiles and tasks at the sizes of a call.
#pragma once

#include <vector>

#include "compiler/cpu/map_reduce/schedule.h"

namespace aoe::compiler::cpu::map_reduce {

/// `task_count` for the chain. The rule counts work in vectors of the domain.
ir::Expr chain_task_count(ir::Builder& code, const Chain& chain, const TaskRule& rule);

/// For `emit_passes`. With fixed sizes, all are the schedule's numbers. Otherwise the tasks go to
/// blocks and parts as the knobs ask, and to the other of the two if one has too little to divide.
struct PassTasks {
  PassTasks(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
            const TaskRule& rule);

  std::vector<ir::Expr> tile_grid;
  Split blocks;
  /// For each pass axis: the number of parts, and the elements in each but the last.
  std::vector<ir::Expr> part_grid;
  std::vector<ir::Expr> part_size;
  ir::Expr parts;
};

/// For `emit_bands`: the rows of each task.
Split band_parts(ir::Builder& code, const Chain& chain, const MapReduceSchedule& schedule,
                 const TaskRule& rule);

}  // namespace aoe::compiler::cpu::map_reduce
