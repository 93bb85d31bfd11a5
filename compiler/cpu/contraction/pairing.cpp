#include "compiler/cpu/contraction/pairing.h"

#include <algorithm>

#include "compiler/cpu/contraction/costs.h"
#include "compiler/cpu/staging.h"
#include "graph/analysis/bfloat16_pairs.h"

namespace aoe::kernels {

bool Pairing::Terms::in_place() const {
  return partner == 1 &&
         std::ranges::all_of(firsts.strides, [](std::int64_t stride) { return stride % 2 == 0; });
}

std::optional<Pairing> Pairing::of(const graph::Subgraph& subgraph, const Target& target) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const auto axes = graph::bfloat16_pair_axes(subgraph, node);
  if (!target.chip.bfloat16_pairs || !axes || node.inputs[0] == node.inputs[1]) return std::nullopt;
  const auto narrow = [&](graph::ValueId id) {
    return subgraph.type(id).dtype == graph::DType::BFloat16;
  };
  if (!narrow(node.inputs[SlotA]) || !narrow(node.inputs[SlotB])) return std::nullopt;
  Pairing pairing;
  pairing.paired_ = subgraph;
  for (const TensorSlot slot : {SlotA, SlotB}) {
    const graph::ValueId id = node.inputs[slot];
    const std::size_t axis = axes->at(slot);
    Terms& terms = pairing.operands_.at(slot);
    terms = {id, subgraph.type(id), subgraph.type(id).strides[axis]};
    terms.firsts.shape[axis] /= 2;
    terms.firsts.strides[axis] *= terms.firsts.shape[axis] == 1 ? 0 : 2;

    graph::TensorType& type = pairing.paired_.values[id].type;
    type = dense_type(terms.firsts.shape, axis_order(terms.firsts));
    if (!terms.in_place()) continue;
    type.strides = terms.firsts.strides;
    for (std::int64_t& stride : type.strides) stride /= 2;
  }
  // A bucket may leave open only the rows of a matrix that is read in place, and its result.
  const auto fits = [&](const auto& entry) {
    const auto [id, axis] = entry.first;
    if (id != graph::OpenSizes::kExtent) return std::ranges::count(node.inputs, id) == 0;
    return axis == 0 && (*axes)[SlotA] == 1 && pairing.operands_[SlotA].in_place();
  };
  return std::ranges::all_of(subgraph.open.slots, fits) ? std::optional{pairing} : std::nullopt;
}

ir::Expr Pairing::pointer(ir::Builder& code, graph::ValueId id) const {
  const Terms& terms = *std::ranges::find(operands_, id, &Terms::id);
  if (terms.in_place()) return ir::cast(ir::Type::FloatPointer, code.argument(id));
  const graph::TensorType& type = paired_.type(id);
  ir::Expr pairs = constant(id) ? code.prepared("pairs", type.elements())
                                : code.shared("pairs", type.elements());
  relayout_stage(code, "pair", {pairs, type}, {code.argument(id), terms.firsts, terms.partner},
                 graph::Dims(type.rank()), constant(id));
  return pairs;
}

void Pairing::add_cost(Estimate& estimate, const target::Chip& chip) const {
  const Costs costs = costs_of(chip);
  for (const Terms& terms : operands_) {
    if (terms.in_place()) continue;
    const std::int64_t floats = terms.firsts.elements();
    estimate.scratch_floats += floats;
    if (constant(terms.id)) continue;
    const bool in_runs = std::ranges::count(terms.firsts.strides, 1) > 0;
    estimate.move += real(floats) * (in_runs ? costs.copy / chip.lanes() : 2);
    estimate.memory += 2 * real(floats) * sizeof(float) / costs.first_read;
    ++estimate.stages;
  }
}

}  // namespace aoe::kernels
