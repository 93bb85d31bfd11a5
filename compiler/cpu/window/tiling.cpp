#include "compiler/cpu/window/tiling.h"

#include <algorithm>

namespace aoe::compiler::cpu::window {
namespace {

/// Registers that are reserved for a source vector and a few targets.
constexpr std::int64_t kSpareRegisters = 5;

/// The largest number of taps to unroll. A weight gradient needs a register for each.
std::int64_t max_taps(const WindowLayer& layer, const target::Chip& chip) {
  if (layer.op == graph::Opcode::ConvWeightGrad) return chip.vector_registers() - kSpareRegisters;
  return layer.op == graph::Opcode::MaxPool ? 9 : 32;
}

}  // namespace

WindowTiling::WindowTiling(const WindowLayer& layer, const WindowSchedule& chosen,
                           const target::Chip& chip)
    : schedule(chosen),
      lanes(chip.lanes()),
      columns(layer, 3, schedule.columns, max_taps(layer, chip)),
      // Taps must be visited in order, so a group that spans several rows must contain them whole.
      rows(layer, 2, schedule.rows, max_taps(layer, chip) / layer.columns.taps),
      strip_channels(schedule.along_columns != 0 ? 1 : lanes),
      strips(ir::ceil_div(layer.channels(), strip_channels)),
      bands_per_image(ir::ceil_div(rows.tiles(), schedule.band)),
      bands(layer.images() * bands_per_image),
      holds_filter(layer.op == graph::Opcode::ConvWeightGrad ||
                   (layer.filter && rows.unrolled() && columns.unrolled() &&
                    group() + kSpareRegisters <= chip.vector_registers())) {}

WindowTiling::Interior WindowTiling::interior() const {
  const std::vector<SourceRead> reads = columns.reads();
  const std::int64_t before = std::max<std::int64_t>(-reads.back().offset->integer, 0);
  const std::int64_t room = columns.sources() - reads.front().offset->integer;
  const std::int64_t fitting = std::min(room / columns.step(), columns.targets() / columns.size());
  const std::int64_t begin = ir::round_up(ir::ceil_div(before, columns.step()), lanes);
  return {std::min(begin, columns.tiles()), std::max(begin, fitting / lanes * lanes)};
}

bool suits_columns(const WindowLayer& layer, const target::Chip& chip) {
  const auto has_rows = [](const Buffer& buffer) { return buffer.type.strides[3] == 1; };
  const bool averages =
      layer.op == graph::Opcode::AvgPool || layer.op == graph::Opcode::AvgPoolGrad;
  const WindowTiling tiles{layer, {.along_columns = 1}, chip};
  if (tiles.columns.open() || !has_rows(layer.source) || !has_rows(layer.target) ||
      layer.columns.stride > 2 || !tiles.columns.unrolled() ||
      (averages && !layer.columns.counts_every_tap())) {
    return false;
  }
  // Each vector outside the interior gets its own code and masks, so limit their number.
  constexpr std::int64_t kMaxMasked = 4;
  const auto [begin, end] = tiles.interior();
  const std::int64_t interior = std::min(end, tiles.columns.tiles()) - begin;
  return tiles.columns.tiles() - interior <= kMaxMasked * tiles.lanes;
}

}  // namespace aoe::compiler::cpu::window
