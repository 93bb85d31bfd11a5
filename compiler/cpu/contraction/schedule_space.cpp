#include "compiler/cpu/contraction/schedule_space.h"

#include <algorithm>
#include <array>
#include <string>

#include "compiler/cpu/contraction/convolution_parts.h"
#include "compiler/cpu/contraction/staging.h"
#include "compiler/cpu/micro_kernel/amx_tile.h"
#include "compiler/cpu/micro_kernel/inner_product.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::contraction {

std::vector<search::Knob> ScheduleSpace::make_knobs() const {
  std::int64_t across = 1;
  std::int64_t deep = 1;
  for (const Contraction& part : algorithms_.direct({}).lowering.contractions) {
    across =
        std::max({across, product_of(extents_of(part.rows)), product_of(extents_of(part.columns))});
    deep = std::max(deep, product_of(extents_of(part.depth)));
  }
  constexpr std::int64_t kLongestBlock = 4096;
  const bool many_registers = algorithms_.target().chip.vector_registers() > 16;
  const std::int64_t max_split =
      algorithms_.epilogue().empty() && !has_open_result(algorithms_.subgraph())
          ? 4 * algorithms_.target().threads
          : 1;
  const std::vector<std::string> packings{"no", "block", "whole"};
  Padding last_padding = CopiedPadding;
  const bool convolution = algorithms_.op() != graph::Opcode::Matmul;
  // An open convolution has channels-last images, and its vectors run along the channels.
  const bool any_layout = !convolution || !algorithms_.open();
  if (convolution) {
    last_padding = any_layout && ConvolutionParts{algorithms_.subgraph(), true}.trimmed()
                       ? TrimmedPadding
                       : VirtualPadding;
  }
  std::vector<std::int64_t> algorithms =
      consecutive_values(0, !algorithms_.has_winograd() ? Dot : Winograd4);
  if (algorithms_.amx_kernel() != nullptr) algorithms.push_back(Amx);
  if (algorithms_.has_inner_product()) algorithms.push_back(InnerProduct);
  return {{"algorithm",
           algorithms,
           {"direct", "dot", "winograd2", "winograd4", "amx", "inner_product"}},
          {"swap", consecutive_values(0, any_layout ? 1 : 0), {"no", "yes"}},
          {"relayout",
           consecutive_values(0, convolution && any_layout ? 3 : 0),
           {"none", "first", "second", "both"}},
          {"padding", consecutive_values(0, last_padding), {"copied", "virtual", "trimmed"}},
          {"rows", consecutive_values(1, many_registers ? 16 : 12)},
          {"vectors", consecutive_values(1, many_registers ? 8 : 6)},
          {"row_block", geometric_values(4, std::min(across, kLongestBlock))},
          {"column_block", geometric_values(4, std::min(across, kLongestBlock))},
          {"depth_block", geometric_values(16, std::min(deep, kLongestBlock))},
          {"split", geometric_values(1, max_split)},
          {"hold", {0, 1}, {"columns", "rows"}},
          {"pack_a", {Unpacked, PerBlock, Whole}, packings},
          {"pack_b", {Unpacked, PerBlock, Whole}, packings},
          {"unroll", {1, 2, 4}},
          {"prefetch_result", {0, 1}, {"no", "yes"}},
          {"prefetch_tile", {0, 1}, {"no", "yes"}},
          {"prefetch_block", {0, 1}, {"no", "yes"}},
          {"pairs", consecutive_values(0, algorithms_.lane_packing() ? 1 : 0), {"no", "yes"}}};
}

void ScheduleSpace::limit(ContractionSchedule& schedule, ScheduleField field,
                          std::int64_t extent) const {
  limit_to_extent(schedule.*field, knob(field).values, extent);
}

bool ScheduleSpace::padding_applies(const ContractionSchedule& schedule) const {
  return schedule.padding != VirtualPadding ||
         !algorithms_.direct(schedule).lowering.bounds.empty();
}

ContractionSchedule ScheduleSpace::repaired_for_amx(const ContractionSchedule& given) const {
  ContractionSchedule schedule{.algorithm = Amx,
                               .swap = given.swap,
                               .relayout = given.relayout,
                               .split = given.split,
                               .hold_rows = given.hold_rows};
  const Lowering& lowered = algorithms_.amx(schedule).lowering;
  const auto packing = [&](TensorSlot slot) -> std::int64_t {
    if (slot == SlotA && given.pack_a == Unpacked && amx_reads_in_place(lowered)) return Unpacked;
    const bool once =
        given.packing(slot) == Whole || Staging{algorithms_.subgraph(), lowered}.constant(slot);
    return once ? Whole : PerBlock;
  };
  schedule.pack_a = packing(SlotA);
  schedule.pack_b = packing(SlotB);
  // A block is never smaller than a tile of 32×32 results, or than one instruction's 32 terms.
  for (const ScheduleField field :
       {&ContractionSchedule::row_block, &ContractionSchedule::column_block,
        &ContractionSchedule::depth_block}) {
    schedule.*field = std::max(given.*field, nearest_value(knob(field), 2 * kAmxSide));
  }
  return schedule;
}

ContractionSchedule ScheduleSpace::repaired(ContractionSchedule schedule) const {
  if (schedule.algorithm == Amx && algorithms_.amx_kernel() != nullptr)
    return repaired_for_amx(schedule);
  if (schedule.algorithm == Amx || (schedule.winograd() && !algorithms_.has_winograd()) ||
      (schedule.algorithm == InnerProduct && !algorithms_.has_inner_product())) {
    schedule.algorithm = Direct;
  }
  const bool inner_product = schedule.algorithm == InnerProduct;
  if (inner_product) {
    // The rounding error grows with the length of a block.
    constexpr std::int64_t kLongestSum = 512;
    schedule.padding = CopiedPadding;
    schedule.pack_a = std::max<std::int64_t>(schedule.pack_a, PerBlock);
    schedule.pack_b = std::max<std::int64_t>(schedule.pack_b, PerBlock);
    schedule.depth_block = std::min(schedule.depth_block, kLongestSum);
    schedule.unroll = 1;
  }
  if (schedule.winograd() || !algorithms_.lane_packing()) schedule.pairs = 0;
  if (schedule.winograd() || !padding_applies(schedule)) schedule.padding = CopiedPadding;
  if (schedule.algorithm == Dot) {
    schedule.pack_a = schedule.pack_b = Unpacked;
    schedule.unroll = 1;
  }
  // This comes first, because reading A unpacked may change the lowering.
  if (!schedule.winograd() && !inner_product &&
      std::ranges::any_of(algorithms_.direct(schedule).lowering.contractions,
                          [](const auto& part) { return part.rows.size() > 1 || part.tabled; })) {
    schedule.pack_a = Unpacked;
  }
  // An open matmul's operands are never copied whole, so packing is the only place to widen 16-bit
  // floats.
  if (algorithms_.open() && algorithms_.op() == graph::Opcode::Matmul && algorithms_.narrow() &&
      schedule.pairs == 0 && schedule.algorithm == Direct) {
    schedule.pack_a = std::max<std::int64_t>(schedule.pack_a, PerBlock);
  }
  if (prefetches_nothing()) schedule.prefetch_tile = schedule.prefetch_block = 0;
  const std::int64_t width = schedule.algorithm == Dot ? 1 : algorithms_.target().chip.lanes();
  std::array<std::int64_t, 3> extents{1, 1, 1};
  if (const LineWinograd* line = algorithms_.line_winograd();
      line != nullptr && schedule.winograd()) {
    schedule.algorithm = Winograd4;
    schedule.relayout = schedule.swap = schedule.hold_rows = schedule.prefetch_result = 0;
    schedule.split = 1;
    schedule.pack_a = PerBlock;
    schedule.pack_b = Whole;
    schedule.depth_block = knob(&ContractionSchedule::depth_block).values.back();
    extents = line->extents();
  } else if (schedule.winograd()) {
    schedule.relayout = 0;
    if (algorithms_.op() != graph::Opcode::ConvWeightGrad) {
      schedule.swap = 0;
      schedule.split = 1;
    }
    schedule.pack_a = std::max<std::int64_t>(schedule.pack_a, PerBlock);
    schedule.pack_b = std::max<std::int64_t>(schedule.pack_b, PerBlock);
    schedule.prefetch_result = 0;
    if (schedule.pack_a != Whole && schedule.pack_b != Whole) schedule.prefetch_tile = 0;
    extents = algorithms_.winograd(schedule).extents();
  } else {
    for (const Contraction& part : algorithms_.direct(schedule).lowering.contractions) {
      graph::Dims columns = extents_of(part.columns);
      columns.back() = ir::round_up(columns.back(), width);
      extents = {std::max(extents[0], product_of(extents_of(part.rows))),
                 std::max(extents[1], product_of(columns)),
                 std::max(extents[2], product_of(extents_of(part.depth)))};
      if (schedule.algorithm == Direct && part.columns.back().strides[SlotB] > 2) {
        schedule.pack_b = std::max<std::int64_t>(schedule.pack_b, PerBlock);
      }
    }
  }
  for (const auto& [slot, packing] :
       {std::pair{SlotA, &schedule.pack_a}, {SlotB, &schedule.pack_b}}) {
    // Pack a constant once, since that takes no more memory. Winograd's transform would enlarge
    // it.
    if (!schedule.winograd() && *packing == PerBlock && algorithms_.direct(schedule).constant(slot))
      *packing = Whole;
  }
  limit(schedule, &ContractionSchedule::rows, extents[0]);
  limit(schedule, &ContractionSchedule::vectors, ir::ceil_div(extents[1], width));
  const target::Chip& chip = algorithms_.target().chip;
  const auto fits = inner_product ? inner_product_tile_fits : tile_fits;
  while (!fits(chip, 1, schedule.vectors)) --schedule.vectors;
  while (!fits(chip, schedule.rows, schedule.vectors)) --schedule.rows;
  limit(schedule, &ContractionSchedule::row_block, extents[0]);
  limit(schedule, &ContractionSchedule::column_block, extents[1]);
  limit(schedule, &ContractionSchedule::depth_block, extents[2]);
  // A block is never smaller than a tile.
  const auto at_least = [&](ScheduleField field, std::int64_t size) {
    const std::vector<std::int64_t>& values = knob(field).values;
    const auto above = std::ranges::upper_bound(values, size);
    if (above != values.begin()) schedule.*field = std::max(schedule.*field, *std::prev(above));
  };
  at_least(&ContractionSchedule::row_block, schedule.rows);
  at_least(&ContractionSchedule::column_block, schedule.vectors * width);
  return schedule;
}

/// A product of two activations with open strides, such as attention's, is too small to gain.
bool ScheduleSpace::prefetches_nothing() const {
  const graph::Subgraph& subgraph = algorithms_.subgraph();
  const std::vector<graph::ValueId>& operands = graph::heavy_node(subgraph)->inputs;
  const auto is_constant = [&](graph::ValueId id) {
    return subgraph.values[id].role == graph::Role::Constant;
  };
  const auto of_operand = [&](const auto& entry) {
    return std::ranges::count(operands, entry.first.first) > 0;
  };
  return algorithms_.op() == graph::Opcode::Matmul && std::ranges::none_of(operands, is_constant) &&
         std::ranges::any_of(subgraph.open.slots, of_operand);
}

}  // namespace aoe::compiler::cpu::contraction
