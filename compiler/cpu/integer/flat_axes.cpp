#include "compiler/cpu/integer/flat_axes.h"

#include <algorithm>

#include "compiler/cpu/sizes.h"
#include "graph/analysis/open_sizes.h"

namespace aoe::compiler::cpu::integer {

using ir::Expr;

FlatAxes::FlatAxes(const std::vector<Expr>& extents, const std::vector<Expr>& strides) {
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    if (extents[axis].is(1)) continue;
    if (!extents_.empty() && strides[axis].same(strides_.back() * extents_.back())) {
      extents_.back() = extents_.back() * extents[axis];
    } else {
      extents_.push_back(extents[axis]);
      strides_.push_back(strides[axis]);
    }
  }
}

Expr FlatAxes::offset(const Expr& index) const {
  if (index.is(0)) return 0;
  Expr total = 0;
  Expr inner = 1;
  for (std::size_t i = 0; i < extents_.size(); inner = inner * extents_[i++]) {
    const Expr digit = i + 1 == extents_.size() ? index / inner : index / inner % extents_[i];
    total = total + digit * strides_[i];
  }
  return total;
}

void FlatAxes::list_offsets(ir::Builder& code, const ir::Range& indices, const Expr& list) const {
  if (!divides_at_run_time()) {
    code.loop("i", indices.count,
              [&](const Expr& i) { code.assign(ir::element(list, i), offset(indices.begin + i)); });
    return;
  }
  // Divide only where the innermost axis starts again.
  const Expr next = code.var("next", 0);
  const Expr left = code.var("left", 0);
  code.loop("i", indices.count, [&](const Expr& i) {
    code.when(ir::equal(left, 0), [&] {
      code.assign(next, offset(indices.begin + i));
      code.assign(left, extents_[0] - (indices.begin + i) % extents_[0]);
    });
    code.assign(ir::element(list, i), next);
    code.assign(next, next + strides_[0]);
    code.assign(left, left - 1);
  });
}

bool FlatAxes::divides_at_run_time() const {
  return !is_linear() && !std::all_of(extents_.begin(), extents_.end() - 1, [](const Expr& extent) {
    return extent.constant().has_value();
  });
}

std::vector<Expr> extents_of(const graph::Subgraph& subgraph, graph::ValueId id) {
  std::vector<Expr> extents(subgraph.type(id).rank());
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] = axis_extent(subgraph, id, axis);
  return extents;
}

std::vector<Expr> strides_of(const graph::Subgraph& subgraph, graph::ValueId id) {
  std::vector<Expr> strides(subgraph.type(id).rank());
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    strides[axis] = axis_stride(subgraph, id, axis);
  return strides;
}

FlatAxes pixel_axes(const graph::Subgraph& subgraph, graph::ValueId id) {
  std::vector<Expr> extents = extents_of(subgraph, id);
  const std::vector<Expr> strides = strides_of(subgraph, id);
  extents[1] = 1;
  std::size_t inner = 3;
  while (inner > 0 && extents[inner].is(1)) --inner;
  // An open stride is arbitrary while its axis has one pixel.
  if (subgraph.open.empty() || !graph::pixel_dense(subgraph.type(id)) || !strides[inner].constant())
    return {extents, strides};
  return {{extents[0] * extents[2] * extents[3]}, {strides[inner]}};
}

}  // namespace aoe::compiler::cpu::integer
