#include "compiler/cpu/contraction/amx/panels.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction::amx {
namespace {

using ir::Expr;

Expr as_pairs(const Expr& terms) { return ir::cast(ir::kFloat32.pointer(), terms); }

/// Calls `body(first step, pointer to the first term)` for each run of a block.
void each_run(ir::Builder& code, const DepthPart& block, TensorSlot operand, const Expr& from,
              const std::function<void(const Expr&, const Expr&)>& body, std::size_t axis = 0,
              const Expr& run = 0) {
  if (axis + 1 == block.axes.size()) {
    body(run * block.run_steps, code.let("run", from));
    return;
  }
  code.loop("i", block.counts[axis], [&](const Expr& i) {
    each_run(code, block, operand, from + i * block.axes[axis].stride(operand), body, axis + 1,
             run * block.counts[axis] + i);
  });
}

}  // namespace

Panels::Panels(ir::Builder& code, const Geometry& geometry, const MicroKernel& micro_kernel,
               TensorSlot operand, Expr source, bool whole, bool constant)
    : code_(code),
      geometry_(geometry),
      side_(geometry.side(operand)),
      micro_kernel_(micro_kernel),
      operand_(operand),
      source_(std::move(source)),
      unit_floats_(geometry.unit_floats(operand)) {
  if (!whole || geometry.empty_depth()) return;
  const std::string name = operand == SlotA ? "packed_a" : "packed_b";
  const Expr batches = geometry.batch_count();
  const Expr floats = batches * geometry.depth_block_count() * side_.unit_count() * unit_floats_;
  whole_ = constant ? code.prepared(name, floats.constant().value()) : code.shared(name, floats);
  constexpr std::int64_t kTaskFloats = 32768;
  const std::int64_t tiles = ir::ceil_div(kTaskFloats, 2 * unit_floats_);
  const Expr all_tiles = block_count(side_.unit_count(), 2);
  const std::vector grid{batches, block_count(all_tiles, tiles), geometry.depth_block_count()};
  const auto pack_task = [&](const Expr& task) {
    const std::vector<Expr> at = open_unflatten(code, task, grid, "block");
    const ir::Range own = code.block("tile", at[1], tiles, all_tiles);
    const DepthPart block = geometry.depth_part(code, at[2]);
    pack(code.let("panels", find(at[0], block, own.begin)), at[0], block, own);
  };
  code.stage(operand == SlotA ? "pack_a" : "pack_b", size_of(grid), pack_task, constant);
}

Expr Panels::find(const Expr& batch, const DepthPart& block, const Expr& tile) const {
  return whole_.value() +
         ((batch * geometry_.depth_block_count() + block.index) * side_.unit_count() + 2 * tile) *
             unit_floats_;
}

Expr Panels::fetch(const Expr& batch, const DepthPart& block, const ir::Range& tiles) const {
  const char* name = operand_ == SlotA ? "block_a" : "block_b";
  if (whole_) return code_.let(name, find(batch, block, tiles.begin));
  Expr panels = code_.local(
      name, (side_.open() ? 2 * tiles.max_count : std::min(2 * tiles.max_count, side_.units)) *
                unit_floats_);
  if (!geometry_.empty_depth()) pack(panels, batch, block, tiles);
  return panels;
}

void Panels::pack(const Expr& to, const Expr& batch, const DepthPart& block,
                  const ir::Range& tiles) const {
  const Expr from = code_.let(
      "source", source_ + (geometry_.batch_offset(batch, operand_) + block.offsets.at(operand_)));
  const Expr begin = code_.let("begin", 2 * tiles.begin);
  const Expr end = code_.let("end", ir::min(begin + 2 * tiles.count, side_.unit_count()));
  Expr rest = begin;
  // Take a row-major B across all of its whole units at once, to read it in memory order.
  if (operand_ == SlotB && side_.one_line() && side_.widest_unit() == kAmxSide &&
      !has_adjacent_terms(geometry_.part, SlotB)) {
    rest = code_.let("rest", ir::max(ir::min(end, side_.line_length() / kAmxSide), begin));
    interleave_terms(to, from + begin * kAmxSide * side_.axes[0].stride(SlotB), block, kAmxSide,
                     code_.let("units", rest - begin));
    if ((side_.line_length() % kAmxSide).is(0)) return;
  }
  code_.loop("unit", rest, end, 1, [&](const Expr& index) {
    pack_unit(code_.let("panel", to + (index - begin) * unit_floats_), from, block,
              side_.unit(code_, index));
  });
}

void Panels::pack_unit(const Expr& to, const Expr& from, const DepthPart& block,
                       const Unit& unit) const {
  const std::int64_t pitch = geometry_.row_pitch();
  const Expr steps = block.instructions * geometry_.instruction_steps;
  if (!has_adjacent_terms(geometry_.part, operand_)) {
    const Expr by_steps =
        operand_ == SlotB ? to : code_.local("by_steps", geometry_.block_steps * kAmxSide);
    const Expr first = code_.let("corner", from + side_.offset(unit, 0, operand_));
    // Whole units get code without masks.
    code_.when(
        side_.widest_unit() < kAmxSide ? 0 : ir::equal(unit.count, kAmxSide),
        [&] { interleave_terms(by_steps, first, block, kAmxSide, 1); },
        [&] { interleave_terms(by_steps, first, block, unit.count, 1); });
    if (operand_ == SlotA) code_.transpose(to, pitch, by_steps, kAmxSide, steps, unit.count);
    return;
  }
  if (operand_ == SlotA) {
    copy_terms(to, from, block, unit);
    return;
  }
  const Expr stride = side_.axes.back().stride(SlotB);
  const Expr run = geometry_.part.depth.back().size();
  if (stride.constant() && stride->integer % 2 == 0 && (run % 2).is(0)) {
    each_run(code_, block, SlotB, from + side_.offset(unit, 0, SlotB),
             [&](const Expr& step, const Expr& terms) {
               code_.transpose(to + step * kAmxSide, kAmxSide, as_pairs(terms), stride->integer / 2,
                               unit.count, block.run_steps);
             });
    fill_steps(to, block, kAmxSide);
    return;
  }
  const Expr by_columns = code_.local("by_columns", kAmxSide * pitch);
  copy_terms(by_columns, from, block, unit);
  code_.transpose(to, kAmxSide, by_columns, pitch, unit.count, steps);
}

void Panels::copy_terms(const Expr& to, const Expr& from, const DepthPart& block,
                        const Unit& unit) const {
  const Expr pairs = code_.let("pairs", block.counts.back() / 2);
  const bool even = (geometry_.part.depth.back().size() % 2).is(0);
  code_.loop("row", unit.count, [&](const Expr& i) {
    const Expr row = code_.let("packed_row", to + i * geometry_.row_pitch());
    each_run(code_, block, operand_, code_.let("row_terms", from + side_.offset(unit, i, operand_)),
             [&](const Expr& step, const Expr& terms) {
               emit_copy(code_, row + step, as_pairs(terms), {{pairs, 1, 1}});
               code_.when(even ? 0 : block.counts.back() % 2, [&] {
                 const Expr last = code_.load(terms + 2 * pairs, 1, 0);
                 code_.store(row + step + pairs, paired(last, ir::real(0)), 1);
               });
             });
    fill_steps(row, block, 1);
  });
}

void Panels::interleave_terms(const Expr& to, const Expr& from, const DepthPart& block,
                              const Expr& count, const Expr& units) const {
  const Expr across = side_.axes.back().stride(operand_);
  const Expr along = block.axes.back().stride(operand_);
  const auto pack_step = [&](const Expr& step, const Expr& terms, bool has_odd) {
    code_.loop("unit", units, [&](const Expr& unit) {
      const Expr even = code_.let("even", terms + unit * kAmxSide * across);
      const Expr lanes = code_.let("lanes", to + (step * kAmxSide + unit * unit_floats_));
      for (std::int64_t i = 0; i < side_.widest_unit(); i += code_.lanes()) {
        const Expr active = code_.let("active", ir::max(ir::min(count - i, code_.lanes()), 0));
        const auto load = [&](const Expr& at) {
          return code_.load(at + i * across, active, across);
        };
        code_.store(lanes + i, paired(load(even), has_odd ? load(even + along) : ir::real(0)));
      }
    });
  };
  const Expr pairs = code_.let("pairs", block.counts.back() / 2);
  const bool even = (geometry_.part.depth.back().size() % 2).is(0);
  each_run(code_, block, operand_, from, [&](const Expr& step, const Expr& terms) {
    code_.loop("pair", pairs,
               [&](const Expr& pair) { pack_step(step + pair, terms + 2 * pair * along, true); });
    code_.when(even ? 0 : block.counts.back() % 2,
               [&] { pack_step(step + pairs, terms + 2 * pairs * along, false); });
  });
  code_.loop("unit", units,
             [&](const Expr& unit) { fill_steps(to + unit * unit_floats_, block, kAmxSide); });
}

void Panels::fill_steps(const Expr& to, const DepthPart& block, std::int64_t step_floats) const {
  const Expr spare = block.instructions * geometry_.instruction_steps - block.steps;
  if (!spare.is(0)) emit_fill(code_, to + block.steps * step_floats, spare * step_floats);
}

Expr Panels::paired(const Expr& even, const Expr& odd) const {
  return ir::call(micro_kernel_.pack.value(), code_.vector_type(), {even, code_.splat(odd)});
}

}  // namespace aoe::compiler::cpu::contraction::amx
