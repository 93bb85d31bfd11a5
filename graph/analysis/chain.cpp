#include "graph/analysis/chain.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "graph/shapes.h"

namespace aoe::graph {
namespace {

/// The strides that decide the loop order: those of the first buffer with the most nonzero strides.
Dims leading_strides(const Subgraph& chain, std::size_t rank) {
  Dims best(rank, 0);
  for (const ValueId id : buffer_values(chain)) {
    const Dims& strides = chain.type(id).strides;
    if (!strides.empty() && std::ranges::count(strides, 0) < std::ranges::count(best, 0)) {
      best = strides;
    }
  }
  return best;
}

Dims strides_along(const Subgraph& chain, std::size_t axis) {
  Dims strides(chain.values.size(), 0);
  for (const ValueId id : buffer_values(chain)) {
    if (chain.type(id).rank() > 0) strides[id] = chain.type(id).strides[axis];
  }
  return strides;
}

bool can_merge(const ChainAxis& outer, const ChainAxis& inner) {
  const auto continues = [&](std::int64_t a, std::int64_t b) { return a == b * inner.extent; };
  return outer.reduced == inner.reduced &&
         std::ranges::equal(outer.strides, inner.strides, continues) &&
         std::ranges::equal(outer.steps, inner.steps, continues);
}

}  // namespace

std::optional<Dims> chain_domain(const Graph& chain) {
  std::optional<Dims> domain = Dims{};
  for (const Value& value : chain.values) {
    if (domain) domain = broadcast(*domain, value.type.shape);
  }
  return domain;
}

bool reduces(const Graph& graph, const Node& node) {
  return kind_of(node) == OpKind::Reduction &&
         graph.type(node.inputs[0]).shape != graph.type(node.outputs[0]).shape;
}

Dims reduced_shape(const Graph& chain, const Dims& domain) {
  for (const Node& node : chain.nodes) {
    if (reduces(chain, node)) return chain.type(node.outputs[0]).shape;
  }
  return domain;
}

std::vector<ChainAxis> merged_axes(const Subgraph& chain) {
  const Dims domain = chain_domain(chain).value_or(Dims{});
  const Dims reduced = reduced_shape(chain, domain);
  std::vector<std::size_t> order;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (domain[axis] != 1) order.push_back(axis);
  }
  const Dims leading = leading_strides(chain, domain.size());
  std::ranges::stable_sort(order, std::greater<>(), [&](std::size_t axis) {
    return leading[axis] == 0 ? std::numeric_limits<std::int64_t>::max() : leading[axis];
  });

  std::vector<ChainAxis> axes;
  for (const std::size_t index : order) {
    ChainAxis axis{domain[index],
                   reduced[index] != domain[index],
                   strides_along(chain, index),
                   Dims(chain.values.size(), 0),
                   {index},
                   chain.open.slot(OpenSizes::kExtent, index)};
    for (ValueId id = 0; id < chain.values.size() && !chain.open.empty(); ++id) {
      axis.slots.push_back(chain.open.slot(id, index));
    }
    for (const Node& node : chain.nodes) {
      const Dims& shape = chain.type(node.outputs[0]).shape;
      if (shape.empty() || shape[index] == 1) continue;
      if (node.op == Opcode::Uniform)
        axis.steps[node.outputs[0]] = contiguous(shape).strides[index];
      if (node.op == Opcode::Iota && std::cmp_equal(node.ints("axis")[0], index)) {
        axis.steps[node.outputs[0]] = 1;
      }
    }
    if (!axes.empty() && chain.open.empty() && can_merge(axes.back(), axis)) {
      axis.extent *= axes.back().extent;
      axis.parts.insert(axis.parts.begin(), axes.back().parts.begin(), axes.back().parts.end());
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

std::optional<Subgraph> with_merged_axes(Subgraph chain, const std::vector<ChainAxis>& axes) {
  Dims reduced;
  for (std::size_t loop = 0; loop < axes.size(); ++loop) {
    if (axes[loop].reduced) reduced.push_back(static_cast<std::int64_t>(loop));
  }
  for (Node& node : chain.nodes) {
    const ValueId id = node.outputs[0];
    if (node.op == Opcode::Iota) {
      const auto own =
          std::ranges::find(axes, 1, [&](const ChainAxis& axis) { return axis.steps[id]; });
      if (own == axes.end()) return std::nullopt;
      node.attributes["axis"] = Dims{own - axes.begin()};
    } else if (kind_of(node) == OpKind::Reduction) {
      node.attributes["axes"] = reduced;
      if (chain.type(id).shape == chain.type(node.inputs[0]).shape)
        node = {Opcode::Copy, node.inputs, node.outputs};
    }
  }
  for (ValueId id = 0; id < chain.values.size(); ++id) {
    TensorType& type = chain.values[id].type;
    if (type.rank() == 0) continue;
    TensorType merged{type.dtype};
    for (const ChainAxis& axis : axes) {
      const auto spans = [&](std::size_t part) { return type.shape[part] > 1; };
      merged.shape.push_back(std::ranges::any_of(axis.parts, spans) ? axis.extent : 1);
      merged.strides.push_back(axis.strides[id]);
    }
    type = std::move(merged);
  }
  return chain;
}

}  // namespace aoe::graph
