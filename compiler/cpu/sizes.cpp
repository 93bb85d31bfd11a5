#include "compiler/cpu/sizes.h"

#include <algorithm>

#include "graph/analysis/open_sizes.h"

namespace aoe::compiler::cpu {

using ir::Expr;

Expr axis_extent(const graph::Subgraph& subgraph, graph::ValueId id, std::size_t axis) {
  return ir::open_size(graph::extent_slot(subgraph, id, axis), subgraph.type(id).shape[axis]);
}

Expr axis_stride(const graph::Subgraph& subgraph, graph::ValueId id, std::size_t axis) {
  return ir::open_size(subgraph.open.slot(id, axis), subgraph.type(id).strides[axis]);
}

Expr loop_extent(const graph::ChainAxis& axis) {
  return ir::open_size(axis.extent_slot, axis.extent);
}

Expr loop_stride(const graph::ChainAxis& axis, graph::ValueId id) {
  const bool fixed = axis.slots.empty() || axis.strides[id] == 0;
  return fixed ? axis.strides[id] : ir::open_size(axis.slots[id], axis.strides[id]);
}

Expr loop_step(const graph::ChainAxis& axis, graph::ValueId id) {
  // If an iota is an output, its slot is for its stride, and it always counts in ones.
  const bool fixed = axis.slots.empty() || axis.steps[id] == 0 || axis.strides[id] != 0;
  return fixed ? axis.steps[id] : ir::open_size(axis.slots[id], axis.steps[id]);
}

Expr block_count(const Expr& extent, std::int64_t size) { return (extent + (size - 1)) / size; }

std::vector<Expr> open_unflatten(ir::Builder& code, const Expr& index,
                                 std::span<const Expr> extents, const graph::Dims& largest,
                                 const std::string& name) {
  if (std::ranges::all_of(extents, [](const Expr& one) { return one.constant().has_value(); })) {
    return code.unflatten(index, largest, name);
  }
  const auto leading = static_cast<std::size_t>(
      std::ranges::find_if(largest, [](std::int64_t most) { return most > 1; }) - largest.begin());
  std::vector<Expr> digits(extents.size());
  Expr rest = index;
  for (std::size_t axis = extents.size(); axis-- > leading;) {
    if (largest[axis] == 1) continue;
    digits[axis] = code.let(name, axis == leading ? rest : rest % extents[axis]);
    if (axis != leading) rest = code.let("rest", rest / extents[axis]);
  }
  return digits;
}

Expr volume_of(ir::Builder& code, std::span<const Expr> extents) {
  Expr volume = 1;
  for (const Expr& extent : extents) volume = volume * extent;
  return code.let("volume", volume);
}

ir::Range even_share(ir::Builder& code, const std::string& name, const Expr& index,
                     std::int64_t parts, const Expr& total, std::int64_t largest) {
  if (total.constant() && largest % parts == 0)
    return code.block(name, index, largest / parts, largest);
  const Expr begin = code.let(name + "_begin", index * total / parts);
  return {begin, code.let(name + "_count", (index + 1) * total / parts - begin),
          ir::ceil_div(largest, parts)};
}

ir::Range open_block(ir::Builder& code, const std::string& name, const Expr& index,
                     std::int64_t size, const Expr& total, std::int64_t largest) {
  if (total.constant()) return code.block(name, index, size, largest);
  return even_share(code, name, index, ir::ceil_div(largest, size), total, largest);
}

}  // namespace aoe::compiler::cpu
