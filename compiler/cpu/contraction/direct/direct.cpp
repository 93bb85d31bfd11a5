#include "compiler/cpu/contraction/direct/direct.h"

#include <algorithm>
#include <utility>

#include "compiler/cpu/contraction/direct/prefetch.h"
#include "compiler/cpu/contraction/direct/row_table.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/contraction/staging.h"
#include "compiler/cpu/copy.h"
#include "compiler/cpu/micro_kernel/inner_product.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;
using TileSides = std::array<TileSide, 2>;

/// One vector of a tile's results.
struct Result {
  std::size_t row;
  std::size_t column;
  Offsets offsets;
  Expr active;
};

std::vector<Result> results_of(const TileSides& sides, const DepthBlock& block) {
  std::vector<Result> results;
  for (std::size_t i = 0; i < sides[SlotA].units.size(); ++i) {
    for (std::size_t j = 0; j < sides[SlotB].units.size(); ++j) {
      Offsets at = block.offsets;
      for (std::size_t tensor = SlotC; tensor < at.size(); ++tensor) {
        at[tensor] = at[tensor] + sides[SlotA].units[i].offsets[tensor] +
                     sides[SlotB].units[j].offsets[tensor];
      }
      results.push_back({i, j, std::move(at), sides[SlotB].units[j].active});
    }
  }
  return results;
}

RegisterTile describe_tile(const LoopNest& nest, const TileSides& sides,
                           const std::array<Panels, 2>& panels, const DepthBlock& block) {
  RegisterTile tile{.dot = nest.schedule.algorithm == Dot,
                    .micro_kernel = &nest.direct.micro_kernel(),
                    .unroll = sides[SlotA].edge || sides[SlotB].edge ? 1 : nest.schedule.unroll};
  tile.depth.resize(block.counts.size());
  for (const TensorSlot operand : {SlotA, SlotB}) {
    const bool packed = nest.packing(operand) != Unpacked;
    const Expr base = nest.code.let(operand == SlotA ? "a_tile" : "b_tile",
                                    packed ? panels.at(operand).of(sides.at(operand).tile)
                                           : nest.pointers.at(operand) + block.offsets[operand]);
    std::vector<Expr>& pointers = operand == SlotA ? tile.rows : tile.columns;
    for (const TileUnit& unit : sides.at(operand).units) {
      const Expr place = unit.place.value_or(std::ssize(pointers) * nest.side(operand).width) *
                         panels.at(operand).element_stride();
      pointers.push_back(base + (packed ? place : unit.offsets[operand]));
      if (operand == SlotB && !packed && !tile.dot) tile.active.push_back(unit.active);
    }
    std::int64_t stride = panels.at(operand).step_stride();
    for (std::size_t i = tile.depth.size(); i-- > 0;) {
      tile.depth[i].count = block.counts[i];
      (operand == SlotA ? tile.depth[i].a_stride : tile.depth[i].b_stride) =
          packed ? stride : nest.block_axis(i).stride(operand);
      stride *= nest.block_axis(i).extent;
    }
  }
  if (!tile.active.empty()) tile.lane_stride = nest.part.columns.back().strides[SlotB];
  return tile;
}

InnerProductTile describe_inner_product_tile(const LoopNest& nest, const TileSides& sides,
                                             const std::array<Panels, 2>& panels,
                                             const DepthBlock& block) {
  InnerProductTile tile{.rows = nest.code.let("a_tile", panels[SlotA].of(sides[SlotA].tile)),
                        .pitch = panels[SlotA].block_steps,
                        .columns = nest.code.let("b_tile", panels[SlotB].of(sides[SlotB].tile)),
                        .terms = nest.code.let("terms", nest.steps_in(block)),
                        .height = nest.blocking.rows.tile,
                        .width = nest.blocking.columns.tile,
                        .used_vectors = std::ssize(sides[SlotB].units)};
  for (const TileUnit& unit : sides[SlotA].units)
    tile.used_rows.push_back(unit.place.value_or(tile.used_rows.size()));
  return tile;
}

/// The pointers to a tile's rows for one tap of the filter. A row in the padding points at `zeros`,
/// and the tap is skipped if all rows do.
RunRows rows_at_tap(const LoopNest& nest, const TileSide& rows, const DepthBlock& block,
                    const std::vector<Expr>& tap, const Expr& zeros) {
  const std::vector<Expr>& bounds = nest.direct.lowering.bounds;
  const auto offset = [&](const TileUnit& unit, std::size_t slot) {
    Expr shared = block.offsets[slot];
    for (std::size_t i = 0; i < tap.size(); ++i)
      shared = shared + tap[i] * nest.block_axis(i).stride(slot);
    return shared + unit.offsets[slot];
  };
  const std::size_t first_bound = block.offsets.size() - bounds.size();
  RunRows run{.needed = 0};
  for (const TileUnit& unit : rows.units) {
    Expr within = 1;
    for (std::size_t d = 0; d < bounds.size(); ++d)
      within = ir::both(within, ir::inside(offset(unit, first_bound + d), bounds[d]));
    within = nest.code.let("within", within);
    run.pointers.push_back(ir::select(within, nest.pointers[SlotA] + offset(unit, SlotA), zeros));
    run.needed = ir::either(run.needed, within);
  }
  return run;
}

/// Prefetches a tile's results, and the epilogue's operands that are not broadcast.
void prefetch_results(const LoopNest& nest, const TileSides& sides, const DepthBlock& block) {
  ir::Builder& code = nest.code;
  const std::vector<Result> results = results_of(sides, block);
  const auto prefetch = [&](const Expr& tensor, std::size_t slot) {
    for (const Result& at : results) {
      if (static_cast<std::int64_t>(at.column) * nest.blocking.columns.width % kLineFloats != 0)
        continue;
      code.prefetch(code.let("c", tensor + at.offsets[slot]), ir::Cache::L1);
    }
  };
  prefetch(nest.pointers[SlotC], SlotC);
  std::size_t slot = FirstEpilogueSlot;
  for (const graph::ValueId id : nest.direct.epilogue.tensors()) {
    if (nest.part.rows.back().strides[slot] != 0 && nest.part.columns.back().strides[slot] != 0) {
      code.when(block.last, [&] { prefetch(code.argument(id), slot); });
    }
    ++slot;
  }
}

/// Scratch that holds the float32 sums of a 16-bit result between depth blocks, tile by tile.
class PartialSums {
 public:
  PartialSums(const LoopNest& nest, const TaskWork& work)
      : work_(work),
        lanes_(nest.code.lanes()),
        row_floats_(nest.blocking.columns.tile * lanes_),
        tile_floats_(nest.blocking.rows.tile * row_floats_) {
    if (!nest.direct.lowering.tensors[SlotC].narrow()) return;
    const std::int64_t tiles = work.tiles[SlotA].max_count * work.tiles[SlotB].max_count;
    pointer_ =
        nest.code.local("sums", (work.depth_blocks.max_count > 1 ? tiles : 1) * tile_floats_);
  }

  [[nodiscard]] bool used() const { return !pointer_.constant(); }
  [[nodiscard]] Expr tile(ir::Builder& code, const TileSides& sides) const {
    if (!used() || work_.depth_blocks.max_count == 1) return pointer_;
    const auto& [rows, columns] = work_.tiles;
    const Expr number =
        (sides[SlotA].tile - rows.begin) * columns.max_count + sides[SlotB].tile - columns.begin;
    return code.let("waiting", pointer_ + number * tile_floats_);
  }
  [[nodiscard]] Expr offset(const Expr& row, const Expr& column) const {
    return row * row_floats_ + column * lanes_;
  }

 private:
  const TaskWork& work_;
  std::int64_t lanes_;
  std::int64_t row_floats_;
  std::int64_t tile_floats_;
  Expr pointer_;
};

void finish_tile(const LoopNest& nest, const Sums& sums, const TileSides& sides,
                 const DepthBlock& block, const PartialSums& partial_sums) {
  ir::Builder& code = nest.code;
  const Epilogue& epilogue = nest.direct.epilogue;
  const StridedAxis& lanes = nest.part.columns.back();
  const bool dot = nest.schedule.algorithm == Dot;
  const auto load = [&](const Expr& tensor, std::size_t slot, const Result& at) {
    return code.load(code.let("c", tensor + at.offsets[slot]), at.active,
                     dot ? 0 : lanes.stride(slot));
  };
  const auto store = [&](const Expr& value, const Result& at) {
    code.store(code.let("c", nest.pointers[SlotC] + at.offsets[SlotC]), value, at.active,
               dot ? 1 : lanes.stride(SlotC));
  };
  const auto finish = [&](const Expr& value, const Result& at) {
    return epilogue.apply(code, value, [&](std::size_t i, const Expr& tensor) {
      return load(tensor, FirstEpilogueSlot + i, at);
    });
  };
  const std::vector<Result> results = results_of(sides, block);
  const auto sum = [&](const Result& at) { return sums[at.row][at.column]; };
  const Expr corner = partial_sums.tile(code, sides);
  const auto unfinished = [&](const Result& at, const Expr& row) {
    return partial_sums.used() ? code.load(corner + partial_sums.offset(row, at.column))
                               : load(nest.pointers[SlotC], SlotC, at);
  };
  // Each depth block is summed from zero and then added to the total, which keeps long sums
  // accurate.
  code.when(ir::equal(block.first, 0), [&] {
    for (const Result& at : results) code.assign(sum(at), sum(at) + unfinished(at, at.row));
  });
  code.when(ir::both(block.last, !epilogue.empty() && !epilogue.is_long()), [&] {
    for (const Result& at : results) code.assign(sum(at), finish(sum(at), at));
  });
  code.when(
      partial_sums.used() ? ir::both(block.last, !epilogue.is_long()) : 1,
      [&] {
        for (const Result& at : results) store(sum(at), at);
      },
      [&] {
        for (const Result& at : results)
          code.store(corner + partial_sums.offset(at.row, at.column), sum(at));
      });
  code.when(ir::both(block.last, epilogue.is_long()), [&] {
    code.loop("i", sides[SlotA].real_units.value_or(sides[SlotA].units.size()), [&](const Expr& i) {
      const Expr row = sides[SlotA].tile * nest.blocking.rows.tile + i;
      for (const Result& at :
           results_of({TileSide{row, {nest.unit(SlotA, row)}}, sides[SlotB]}, block)) {
        // The epilogue works in place, so it must not be applied twice to a repeated column.
        const std::optional<Expr>& columns = sides[SlotB].real_units;
        code.when(columns ? ir::less(at.column, *columns) : 1,
                  [&] { store(finish(unfinished(at, i), at), at); });
      }
    });
  });
}

void run_task(const LoopNest& nest, const std::array<PackedOperand, 2>& operands, const Expr& task,
              const TaskWork& work) {
  ir::Builder& code = nest.code;
  const ir::Range& blocks = work.depth_blocks;
  const ir::Range& passing_tiles = work.tiles.at(nest.streamed());
  const bool bounded = !nest.direct.lowering.bounds.empty() && nest.total_steps > 0;
  const PartialSums partial_sums{nest, work};
  Expr zeros;
  if (bounded) {
    const std::int64_t run = std::min(nest.part.depth.back().extent, nest.blocking.depth.steps());
    zeros = code.local("zeros", run);
    emit_fill(code, zeros, run);
  }
  code.loop("depth_block", blocks.count, [&](const Expr& index) {
    DepthBlock block = nest.depth_block(work.start, blocks.begin + index);
    block.first = blocks.max_count == 1 ? Expr{1} : ir::equal(index, 0);
    block.last = blocks.max_count == 1 ? Expr{1} : ir::equal(index + 1, blocks.count);
    const std::array panels{operands[SlotA].fetch(work, block, nest.row_table),
                            operands[SlotB].fetch(work, block, nest.row_table)};
    const PrefetchQueue queue = next_block(nest, operands, task, work, index, block);
    nest.each_tile(nest.held(), work.tiles.at(nest.held()), [&](const TileSide& held) {
      nest.each_tile(nest.streamed(), passing_tiles, [&](const TileSide& streamed) {
        const TileSides sides =
            nest.held() == SlotA ? TileSides{held, streamed} : TileSides{streamed, held};
        const auto with_prefetching = [&](auto tile) {
          tile.lookahead = next_tile(nest, panels, work, sides, block);
          tile.queue = &queue;
          if (nest.schedule.prefetch_result != 0) prefetch_results(nest, sides, block);
          return tile;
        };
        const auto multiply = [&] {
          if (nest.schedule.algorithm == InnerProduct) {
            return emit_inner_product_tile(
                code, with_prefetching(describe_inner_product_tile(nest, sides, panels, block)));
          }
          RegisterTile tile = with_prefetching(describe_tile(nest, sides, panels, block));
          if (bounded) {
            tile.rows_at = [&](const std::vector<Expr>& tap) {
              return rows_at_tap(nest, sides[SlotA], block, tap, zeros);
            };
          }
          return emit_tile(code, tile);
        };
        finish_tile(nest, multiply(), sides, block, partial_sums);
      });
    });
  });
}

void run_rows(const LoopNest& nest, const std::array<PackedOperand, 2>& operands, const Expr& task,
              const TaskWork& work) {
  if (!nest.part.tabled) return run_task(nest, operands, task, work);
  const RowTable table{nest, work};
  LoopNest with_table = nest;
  with_table.row_table = &table;
  run_task(with_table, operands, task, work);
}

bool has_one_row_path(const LoopNest& nest) {
  return graph::heavy_node(nest.direct.subgraph)->op == graph::Opcode::Matmul && nest.open(SlotA) &&
         nest.direct.constant(SlotB) && nest.packing(SlotB) == Whole &&
         nest.packing(SlotA) == Unpacked;
}

/// With one row, as in a decoder's step, each weight is used once. Memory is then fastest if the
/// packed weights are read in order and left to the hardware's prefetcher.
void run_one_row(const LoopNest& nest, const std::array<PackedOperand, 2>& operands,
                 const Expr& task, TaskWork work) {
  // Longer sums would lose accuracy.
  constexpr std::int64_t kLongestSum = 4096;
  Contraction part = nest.part;
  part.rows = {{1, graph::Dims(part.offsets.size())}};
  part.tabled = false;
  const ContractionSchedule schedule{.vectors = nest.schedule.vectors,
                                     .depth_block = kLongestSum,
                                     .pack_b = Whole,
                                     .unroll = std::min<std::int64_t>(nest.schedule.unroll, 2)};
  const LoopNest single{nest.code, nest.direct, schedule, part, nest.pointers};
  work.tiles[SlotA] = {0, 1, 1};
  work.depth_blocks = {0, single.blocking.depth.blocks, single.blocking.depth.blocks};
  run_task(single, operands, task, work);
}

}  // namespace

bool stores_results_once(const DirectContraction& direct, const ContractionSchedule& schedule) {
  const auto has_one_depth_block = [&](const Contraction& part) {
    return std::ranges::none_of(part.depth, &StridedAxis::open) &&
           Blocking{part, schedule, direct.target}.depth.blocks == 1;
  };
  return !direct.epilogue.is_long() &&
         std::ranges::all_of(direct.lowering.contractions, has_one_depth_block);
}

void emit_direct(ir::Builder& code, const DirectContraction& direct,
                 const ContractionSchedule& schedule) {
  const Staging staging{direct.subgraph, direct.lowering, schedule.split};
  std::array<Expr, 3> pointers;
  for (const TensorSlot slot : {SlotA, SlotB}) {
    const graph::ValueId id = direct.lowering.tensors.at(slot).id;
    const Expr given =
        direct.lane_packing != nullptr ? direct.lane_packing->pointer(code, id) : code.argument(id);
    pointers.at(slot) = staging.operand(code, slot, given);
  }
  pointers[SlotC] = staging.result(code);
  for (const Contraction& part : direct.lowering.contractions) {
    const LoopNest nest{code, direct, schedule, part, pointers};
    const std::array operands{PackedOperand{nest, SlotA}, PackedOperand{nest, SlotB}};
    code.stage("multiply", nest.task_count(), [&](const Expr& task) {
      const TaskWork work = nest.work_of(task);
      const Expr one_row =
          has_one_row_path(nest) ? ir::equal(size_of(sizes_of(part.rows)), 1) : Expr{0};
      code.when(
          one_row, [&] { run_one_row(nest, operands, task, work); },
          [&] { code.when(nest.has_tiles(work), [&] { run_rows(nest, operands, task, work); }); });
    });
  }
  staging.finish(code, pointers[SlotC]);
}

}  // namespace aoe::compiler::cpu::contraction
