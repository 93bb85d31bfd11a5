#include "compiler/cpu/window/tiles.h"

#include <algorithm>

namespace aoe::kernels::window {
namespace {

/// For a loaded source and a few targets.
constexpr std::int64_t kSpareRegisters = 5;

/// The most taps that are written out. A weight gradient needs a register for each.
std::int64_t most_taps(const Problem& problem, const target::Chip& chip) {
  if (problem.op == graph::Opcode::ConvWeightGrad) return chip.vector_registers() - kSpareRegisters;
  return problem.op == graph::Opcode::MaxPool ? 9 : 32;
}

}  // namespace

Tiles::Tiles(const Problem& problem, const Schedule& chosen, const target::Chip& chip)
    : schedule(chosen),
      lanes(chip.lanes()),
      columns(problem.columns, problem.backward(), schedule.columns, most_taps(problem, chip)),
      // Taps are visited in order, so several rows of them must be whole rows.
      rows(problem.rows, problem.backward(), schedule.rows,
           most_taps(problem, chip) / problem.columns.taps),
      strip_channels(schedule.along_columns != 0 ? 1 : lanes),
      strips(ir::ceil_div(problem.channels(), strip_channels)),
      bands_per_image(ir::ceil_div(rows.tiles(), schedule.band)),
      bands(problem.images() * bands_per_image),
      holds_filter(problem.op == graph::Opcode::ConvWeightGrad ||
                   (problem.filter && rows.unrolled() && columns.unrolled() &&
                    group() + kSpareRegisters <= chip.vector_registers())) {}

Tiles::Interior Tiles::interior() const {
  const std::vector<Visit> visits = columns.visits();
  const std::int64_t before = std::max<std::int64_t>(-visits.back().offset->integer, 0);
  const std::int64_t room = columns.sources() - visits.front().offset->integer;
  const std::int64_t fitting = std::min(room / columns.step(), columns.targets() / columns.size());
  const std::int64_t begin = ir::round_up(ir::ceil_div(before, columns.step()), lanes);
  return {std::min(begin, columns.tiles()), std::max(begin, fitting / lanes * lanes)};
}

bool suits_columns(const Problem& problem, const target::Chip& chip) {
  const auto has_rows = [](const Buffer& buffer) { return buffer.type.strides[3] == 1; };
  const bool averages =
      problem.op == graph::Opcode::AvgPool || problem.op == graph::Opcode::AvgPoolGrad;
  const Tiles tiles{problem, {.along_columns = 1}, chip};
  if (!has_rows(problem.source) || !has_rows(problem.target) || problem.columns.stride > 2 ||
      !tiles.columns.unrolled() || (averages && !problem.columns.counts_every_tap())) {
    return false;
  }
  // Each vector outside the interior is written out with masks of its own.
  constexpr std::int64_t kMostMasked = 4;
  const auto [begin, end] = tiles.interior();
  const std::int64_t interior = std::min(end, tiles.columns.tiles()) - begin;
  return tiles.columns.tiles() - interior <= kMostMasked * tiles.lanes;
}

}  // namespace aoe::kernels::window
