#include "compiler/cpu/contraction/direct/lane_packing.h"

#include <algorithm>

#include "compiler/analysis/index_map.h"
#include "compiler/cpu/copy_stages.h"
#include "compiler/cpu/micro_kernel/costs.h"

namespace aoe::compiler::cpu::contraction {

std::optional<LanePacking> LanePacking::of(const graph::Subgraph& subgraph,
                                           const target::Chip& chip) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const graph::TensorType& a = subgraph.type(node.inputs[SlotA]);
  const MicroKernel& kernel = best_vector_micro_kernel(chip, ir::type_of(a.dtype));
  if (kernel.terms == 1 || subgraph.type(node.inputs[SlotB]).dtype != a.dtype ||
      node.inputs[SlotA] == node.inputs[SlotB]) {
    return std::nullopt;
  }
  const analysis::IndexMap map =
      node.op == graph::Opcode::Matmul
          ? analysis::matmul_map(a.shape, subgraph.type(node.outputs[0]).shape)
          : analysis::Convolution{subgraph}.channel_map();
  const analysis::Loop& summed = map.depth.front();
  if (summed.extent % kernel.terms != 0) return std::nullopt;

  LanePacking packing;
  packing.micro_kernel_ = &kernel;
  packing.packed_ = subgraph;
  for (const TensorSlot slot : {SlotA, SlotB}) {
    const graph::ValueId id = node.inputs[slot];
    const std::size_t axis = summed.steps.at(slot).axis;
    OperandTerms& terms = packing.operands_.at(slot);
    terms = {id, subgraph.type(id), subgraph.type(id).strides[axis]};
    terms.firsts.shape[axis] /= kernel.terms;
    terms.firsts.strides[axis] *= terms.firsts.shape[axis] == 1 ? 0 : kernel.terms;
    const auto is_whole_lanes = [&](std::int64_t stride) { return stride % kernel.terms == 0; };
    terms.in_place = terms.stride == 1 && std::ranges::all_of(terms.firsts.strides, is_whole_lanes);

    graph::TensorType& type = packing.packed_.values[id].type;
    type = dense_type(terms.firsts.shape, axis_order(terms.firsts));
    if (!terms.in_place) continue;
    type.strides = terms.firsts.strides;
    for (std::int64_t& stride : type.strides) stride /= kernel.terms;
  }
  // In a bucket, only the result and the row count of a matrix that is read in place may be open.
  const auto may_be_open = [&](const auto& entry) {
    const auto [id, axis] = entry.first;
    if (id != graph::OpenSizes::kExtent) return std::ranges::count(node.inputs, id) == 0;
    return axis == 0 && summed.steps[SlotA].axis == 1 && packing.operands_[SlotA].in_place;
  };
  return std::ranges::all_of(subgraph.open.slots, may_be_open) ? std::optional{packing}
                                                               : std::nullopt;
}

ir::Expr LanePacking::pointer(ir::Builder& code, graph::ValueId id) const {
  const OperandTerms& terms = *std::ranges::find(operands_, id, &OperandTerms::id);
  if (terms.in_place) return ir::cast(ir::kFloat32.pointer(), code.argument(id));
  const graph::TensorType& type = packed_.type(id);
  const std::string name{micro_kernel_->lane_name};
  ir::Expr lanes = constant(id) ? code.prepared(name + "s", type.elements())
                                : code.shared(name + "s", type.elements());
  const Tensor source{code.argument(id), terms.firsts, LaneTerms{micro_kernel_, terms.stride}};
  relayout_stage(code, name, {lanes, type}, source, graph::Dims(type.rank()), constant(id));
  return lanes;
}

void LanePacking::add_cost(Estimate& estimate, const target::Chip& chip) const {
  const Costs costs = costs_of(chip);
  for (const OperandTerms& terms : operands_) {
    if (terms.in_place) continue;
    const std::int64_t floats = terms.firsts.elements();
    estimate.scratch_floats += floats;
    if (constant(terms.id)) continue;
    const bool contiguous = std::ranges::count(terms.firsts.strides, 1) > 0;
    estimate.move += to_double(floats) *
                     (contiguous ? costs.copy / chip.lanes() : to_double(micro_kernel_->terms));
    estimate.memory += 2 * to_double(floats) * sizeof(float) / costs.first_read;
    ++estimate.stages;
  }
}

}  // namespace aoe::compiler::cpu::contraction
