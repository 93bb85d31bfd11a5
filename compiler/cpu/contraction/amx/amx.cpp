#include "compiler/cpu/contraction/amx/amx.h"

#include <algorithm>
#include <utility>

#include "compiler/cpu/contraction/amx/panels.h"
#include "compiler/cpu/contraction/staging.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace amx {
namespace {

using ir::Expr;

constexpr std::int64_t kSumsRow = 2 * kAmxSide;
constexpr std::int64_t kTileSums = kSumsRow * kSumsRow;

/// The stage that multiplies one contraction. Each task takes a block of rows and one of columns.
/// Two units of A stay in L1 while the block of B streams past them.
class Multiplication {
 public:
  Multiplication(ir::Builder& code, const AmxContraction& amx, const ContractionSchedule& schedule,
                 const Contraction& part, std::array<Expr, 3> pointers)
      : code_(code),
        amx_(amx),
        schedule_(schedule),
        geometry_(part, schedule, amx.target.threads),
        pointers_(std::move(pointers)),
        panels_{make_panels(SlotA), make_panels(SlotB)} {}

  void emit() {
    const TensorSlot shared = schedule_.hold_rows != 0 ? SlotB : SlotA;
    const std::array blocks = geometry_.blocks_at_run_time(code_, amx_.target.threads);
    const std::vector<Expr> grid{geometry_.batch_count(), geometry_.split, blocks.at(shared),
                                 blocks.at(1 - shared)};
    code_.stage("multiply", size_of(grid), [&](const Expr& task) {
      locate(task, grid, shared);
      with_amx(code_, register_rows(), geometry_.instruction_steps, [&] { run_task(); });
    });
  }

 private:
  [[nodiscard]] Panels make_panels(TensorSlot operand) const {
    return {code_,
            geometry_,
            amx_.micro_kernel,
            operand,
            pointers_.at(operand),
            schedule_.packing(operand) == Whole,
            Staging{amx_.subgraph, amx_.lowering}.constant(operand)};
  }

  [[nodiscard]] bool in_place() const { return schedule_.pack_a == Unpacked; }
  [[nodiscard]] const Side& rows() const { return geometry_.side(SlotA); }
  [[nodiscard]] const Side& columns() const { return geometry_.side(SlotB); }
  [[nodiscard]] Expr register_rows() const {
    return in_place() ? ir::min(rows().line_length(), rows().size) : rows().size;
  }
  /// A register that is loaded in place must not pass the end of a line, so a partial unit's
  /// register starts this many rows early.
  [[nodiscard]] Expr rows_before(const Unit& unit) const {
    return in_place() ? register_rows() - unit.count : 0;
  }

  /// Consecutive tasks have the same block of the `shared` operand.
  void locate(const Expr& task, const std::vector<Expr>& grid, TensorSlot shared) {
    const std::vector<Expr> at = open_unflatten(code_, task, grid, "block");
    batch_ = at[0];
    for (const auto& [operand, digit] :
         {std::pair{shared, 2}, {shared == SlotA ? SlotB : SlotA, 3}}) {
      const Side& side = geometry_.side(operand);
      const char* name = operand == SlotA ? "rows" : "columns";
      tiles_.at(operand) = geometry_.part.open()
                               ? share_of(code_, name, at[digit], grid[digit],
                                          block_count(side.unit_count(), 2), side.capacity)
                               : fixed_share(code_, name, at[digit], side.blocks, side.tiles());
    }
    depth_blocks_ =
        geometry_.part.depth[0].open()
            ? share_of(code_, "depth", at[1], geometry_.split, geometry_.depth_block_count(),
                       kUnbounded)
            : fixed_share(code_, "depth", at[1], geometry_.split, geometry_.depth.blocks);
    results_ = {pointers_[SlotC] + at[1] * amx_.lowering.tensors[SlotC].type.elements()};
    for (const graph::ValueId id : amx_.epilogue.tensors()) results_.push_back(code_.argument(id));
    for (std::size_t i = 0; i < results_.size(); ++i)
      results_[i] = code_.let("c", results_[i] + geometry_.batch_offset(batch_, SlotC + i));
  }

  void run_task() {
    // With several blocks of the depth, every tile's sums wait in scratch for the next block.
    const bool waits = depth_blocks_.max_count > 1;
    const std::int64_t row_of_tiles = tiles_[SlotB].max_count;
    const Expr scratch =
        code_.local("sums", (waits ? tiles_[SlotA].max_count * row_of_tiles : 1) * kTileSums);
    code_.loop("depth_block", depth_blocks_.count, [&](const Expr& index) {
      const DepthPart block = geometry_.depth_part(code_, depth_blocks_.begin + index);
      const Expr a = in_place() ? code_.let("block_a", pointers_[SlotA] + block.offsets[SlotA] +
                                                           geometry_.batch_offset(batch_, SlotA))
                                : panels_[SlotA].fetch(batch_, block, tiles_[SlotA]);
      const Expr b = panels_[SlotB].fetch(batch_, block, tiles_[SlotB]);
      AmxTile tile{.micro_kernel = &amx_.micro_kernel,
                   .depth = depth_loops(block),
                   .adding = waits ? ir::less(0, index) : 0};
      code_.loop("row_tile", tiles_[SlotA].count, [&](const Expr& i) {
        tile.a = in_place() ? unpacked_rows(a, i) : packed(SlotA, a, i);
        code_.loop("column_tile", tiles_[SlotB].count, [&](const Expr& j) {
          tile.b = packed(SlotB, b, j);
          const Expr sums =
              waits ? code_.let("tile_sums", scratch + (i * row_of_tiles + j) * kTileSums)
                    : scratch;
          tile.sums = {sums, sums + kAmxSide * kSumsRow};
          emit_amx_tile(code_, tile);
          code_.when(waits ? ir::equal(index + 1, depth_blocks_.count) : 1,
                     [&] { write_tile(tile, first_unit(SlotA, i), first_unit(SlotB, j)); });
        });
      });
    });
  }

  /// `tile` counts from the start of the task's block, here and below.
  [[nodiscard]] Expr first_unit(TensorSlot operand, const Expr& tile) const {
    return code_.let("first_unit", 2 * (tiles_.at(operand).begin + tile));
  }

  [[nodiscard]] Expr has_second(TensorSlot operand, const Expr& tile) const {
    const Side& side = geometry_.side(operand);
    if (side.unit_count().is(1)) return 0;
    if (!side.open() && side.units % 2 == 0) return 1;
    return code_.let("has_second", ir::less(first_unit(operand, tile) + 1, side.unit_count()));
  }

  [[nodiscard]] AmxOperand packed(TensorSlot operand, const Expr& panels, const Expr& tile) const {
    const std::int64_t floats = geometry_.unit_floats(operand);
    const Expr first = code_.let(operand == SlotA ? "a" : "b", panels + tile * 2 * floats);
    return {{first, first + floats},
            4 * (operand == SlotA ? geometry_.row_pitch() : kAmxSide),
            has_second(operand, tile)};
  }

  [[nodiscard]] AmxOperand unpacked_rows(const Expr& a, const Expr& tile) const {
    const auto start = [&](const Expr& index) {
      const Unit unit = rows().unit(code_, index);
      return code_.let("a", a + rows().offset(unit, 0 - rows_before(unit), SlotA));
    };
    const Expr first = first_unit(SlotA, tile);
    return {{start(first), start(first + 1)},
            2 * rows().axes.back().stride(SlotA),
            has_second(SlotA, tile)};
  }

  [[nodiscard]] std::vector<DepthLoop> depth_loops(const DepthPart& block) const {
    const std::int64_t steps = geometry_.instruction_steps;
    if (!in_place() || geometry_.empty_depth())
      return {{block.instructions, steps, steps * kAmxSide}};
    std::vector<DepthLoop> loops(block.axes.size());
    loops.back() = {block.run_steps / steps, 2 * steps, steps * kAmxSide};
    Expr b_stride = block.run_steps * kAmxSide;
    for (std::size_t i = loops.size() - 1; i-- > 0;) {
      loops[i] = {block.counts[i], block.axes[i].stride(SlotA), b_stride};
      b_stride = b_stride * block.counts[i];
    }
    return loops;
  }

  void write_tile(const AmxTile& tile, const Expr& row_unit, const Expr& column_unit) const {
    const auto write_alone = [&] {
      code_.loop("column_unit", tile.b.has_second + 1, [&](const Expr& j) {
        write_rows(tile, row_unit, j, {columns().unit(code_, column_unit + j)});
      });
    };
    if (columns().units == 1 || columns().length < kAmxSide) {
      write_alone();
      return;
    }
    std::vector both{columns().unit(code_, column_unit), columns().unit(code_, column_unit + 1)};
    const Expr are_whole = ir::equal(both[0].count + both[1].count, 2 * kAmxSide);
    both[0].count = both[1].count = kAmxSide;
    code_.when(
        ir::both(tile.b.has_second, are_whole), [&] { write_rows(tile, row_unit, 0, both); },
        write_alone);
  }

  /// Writes all rows of some of the tile's column units, from number `first` on.
  void write_rows(const AmxTile& tile, const Expr& row_unit, const Expr& first,
                  const std::vector<Unit>& units) const {
    std::vector<std::vector<Expr>> corners;
    for (const Unit& unit : units) corners.push_back(moved(results_, columns(), unit, 0));
    code_.loop("row_unit", tile.a.has_second + 1, [&](const Expr& number) {
      const Unit unit = rows().unit(code_, row_unit + number);
      const Expr sums = code_.let(
          "unit_sums",
          tile.sums[0] + ((number * kAmxSide + rows_before(unit)) * kSumsRow + first * kAmxSide));
      code_.loop("row", unit.count, [&](const Expr& i) {
        const std::vector<Expr> offsets =
            moved(std::vector<Expr>(results_.size()), rows(), unit, i);
        for (std::size_t j = 0; j < units.size(); ++j) {
          code_.vector_loop("column", units[j].count, [&](const Expr& column, const Expr& active) {
            const Expr sum = code_.load(sums + (i * kSumsRow + Expr{j} * kAmxSide + column));
            write_vector(sum, corners[j], offsets, column, active);
          });
        }
      });
    });
  }

  /// Moves a position in the result and in each tensor of the epilogue to a unit's row or column.
  [[nodiscard]] std::vector<Expr> moved(std::vector<Expr> at, const Side& side, const Unit& unit,
                                        const Expr& i) const {
    for (std::size_t tensor = 0; tensor < at.size(); ++tensor)
      at[tensor] = code_.let("at", at[tensor] + side.offset(unit, i, SlotC + tensor));
    return at;
  }

  void write_vector(const Expr& sum, const std::vector<Expr>& corners,
                    const std::vector<Expr>& offsets, const Expr& column,
                    const Expr& active) const {
    const auto stride = [&](std::size_t i) { return columns().axes.back().stride(SlotC + i); };
    const auto address = [&](std::size_t i) {
      return corners[i] + offsets[i] + column * stride(i);
    };
    const Expr value = amx_.epilogue.apply(code_, sum, [&](std::size_t i, const Expr& /*tensor*/) {
      return code_.load(address(i + 1), active, stride(i + 1));
    });
    code_.store(address(0), value, active, stride(0));
  }

  ir::Builder& code_;
  const AmxContraction& amx_;
  const ContractionSchedule& schedule_;
  Geometry geometry_;
  std::array<Expr, 3> pointers_;
  std::array<Panels, 2> panels_;
  // The task's work.
  Expr batch_;
  std::array<ir::Range, 2> tiles_;
  ir::Range depth_blocks_;
  std::vector<Expr> results_;  ///< Pointers to the result, and then to the epilogue's tensors.
};

/// With open sizes, only matmuls are served. Their constants are packed for each matrix of the
/// batch, so that must then be fixed.
bool serves_sizes(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  if (subgraph.open.empty()) return true;
  if (node.op != graph::Opcode::Matmul) return false;
  const auto is_constant = [&](graph::ValueId id) {
    return subgraph.values[id].role == graph::Role::Constant;
  };
  for (std::size_t axis = 0; axis + 2 < subgraph.type(node.outputs[0]).rank(); ++axis) {
    if (subgraph.open.slot(graph::OpenSizes::kExtent, axis) != graph::OpenSizes::kFixed)
      return std::ranges::none_of(node.inputs, is_constant);
  }
  return true;
}

}  // namespace
}  // namespace amx

const MicroKernel* amx_micro_kernel(const graph::Subgraph& subgraph, const target::Chip& chip) {
  const std::vector<graph::ValueId>& operands = graph::heavy_node(subgraph)->inputs;
  const graph::DType dtype = subgraph.type(operands[SlotA]).dtype;
  const MicroKernel& best = best_micro_kernel(chip, ir::type_of(dtype));
  const bool fits =
      dtype == graph::DType::BFloat16 && subgraph.type(operands[SlotB]).dtype == dtype;
  return fits && best.tiles && amx::serves_sizes(subgraph) ? &best : nullptr;
}

bool amx_reads_in_place(const Lowering& lowering) {
  return std::ranges::all_of(lowering.contractions, [](const Contraction& part) {
    const StridedAxis run = amx::with_best_run(part).depth.back();
    return run.extent == 0 || (run.stride(SlotA).is(1) && (run.size() % 2).is(0));
  });
}

void emit_amx(ir::Builder& code, const AmxContraction& amx, const ContractionSchedule& schedule) {
  const Staging staging{amx.subgraph, amx.lowering, schedule.split};
  std::array<ir::Expr, 3> pointers;
  for (const TensorSlot slot : {SlotA, SlotB})
    pointers.at(slot) =
        staging.operand(code, slot, code.argument(amx.lowering.tensors.at(slot).id));
  pointers[SlotC] = staging.result(code);
  for (const Contraction& part : amx.lowering.contractions)
    amx::Multiplication{code, amx, schedule, part, pointers}.emit();
  staging.finish(code, pointers[SlotC]);
}

}  // namespace aoe::compiler::cpu::contraction
