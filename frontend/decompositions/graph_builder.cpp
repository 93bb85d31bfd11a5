#include "frontend/decompositions/graph_builder.h"

#include <algorithm>
#include <utility>

#include "graph/view.h"

namespace aoe::frontend {

ValueId GraphBuilder::filled(const Dims& shape, double value, DType dtype) {
  return graph.add(Opcode::Copy, {number(value)}, {}, {graph::contiguous(shape, dtype)}).front();
}

ValueId GraphBuilder::positions(std::int64_t count, std::size_t axis, std::size_t rank) {
  const auto type = graph::contiguous({count}, DType::Int64);
  return along(graph.add(Opcode::Iota, {}, {{"axis", Dims{0}}}, {type}).front(), axis, rank);
}

ValueId GraphBuilder::map(Opcode op, std::vector<ValueId> operands, std::optional<DType> dtype) {
  Dims whole;
  for (const ValueId id : operands) whole = broadcast_shapes(whole, shape(id));
  const auto type = graph::contiguous(whole, dtype.value_or(this->dtype(operands.front())));
  for (ValueId& id : operands) {
    if (rank(id) > 0) id = with_rank(id, whole.size());
  }
  return graph.add(op, std::move(operands), {}, {type}).front();
}

ValueId GraphBuilder::reshape(ValueId x, const Dims& shape) {
  return graph::reshape(graph, x, shape);
}

ValueId GraphBuilder::with_rank(ValueId x, std::size_t rank) {
  Dims longer = shape(x);
  if (longer.size() < rank) longer.insert(longer.begin(), rank - longer.size(), 1);
  return reshape(x, longer);
}

ValueId GraphBuilder::along(ValueId x, std::size_t axis, std::size_t rank) {
  return reshape(x, shape_along(elements(x), axis, rank));
}

ValueId GraphBuilder::concat(std::vector<ValueId> parts, std::size_t axis) {
  // PyTorch can concatenate an empty vector with tensors of any rank, and exports that as it is.
  const auto adds_nothing = [&](ValueId id) {
    return shape(id) == Dims{0} || (axis < rank(id) && shape(id)[axis] == 0);
  };
  if (std::ranges::all_of(parts, adds_nothing)) return parts.at(0);
  std::erase_if(parts, adds_nothing);
  return graph::concat(graph, std::move(parts), axis);
}

}  // namespace aoe::frontend
