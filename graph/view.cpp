#include "graph/view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

namespace aoe::graph {
namespace {

View normalized_view(View view) {
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

/// The same elements on the fewest axes.
View coalesced(const View& view) {
  View fewest{.offset = view.offset};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!fewest.shape.empty() && fewest.strides.back() == view.strides[axis] * view.shape[axis]) {
      fewest.shape.back() *= view.shape[axis];
      fewest.strides.back() = view.strides[axis];
    } else {
      fewest.shape.push_back(view.shape[axis]);
      fewest.strides.push_back(view.strides[axis]);
    }
  }
  return fewest;
}

void require_valid_view(bool holds, std::string_view what, const Dims& shape,
                        const Dims& arguments) {
  if (holds) return;
  throw std::invalid_argument(fmt::format("cannot {} [{}] a tensor of shape {}", what,
                                          fmt::join(arguments, ", "), shape_text(shape)));
}

}  // namespace

// Treat a flat index as a mixed-radix number whose digits are the positions along the axes of
// `inner`. If no step along `outer` makes a digit carry, every such step moves the same distance,
// so a stride can express it.
std::optional<View> compose(const View& inner, const View& outer) {
  View result{outer.shape, Dims(outer.shape.size(), 0), inner.offset};
  if (std::ranges::count(outer.shape, 0) > 0) return result;
  const View radix = coalesced(inner);
  Dims reach(radix.shape.size(), 0);
  const auto distance = [&](std::int64_t flat, std::int64_t times) {
    std::int64_t moved = 0;
    for (std::size_t axis = radix.shape.size(); axis-- > 0;) {
      const std::int64_t digit = flat % radix.shape[axis];
      flat /= radix.shape[axis];
      reach[axis] += digit * times;
      moved += digit * radix.strides[axis];
    }
    return moved;
  };
  result.offset += distance(outer.offset, 1);
  for (std::size_t axis = 0; axis < outer.shape.size(); ++axis) {
    if (outer.shape[axis] > 1)
      result.strides[axis] = distance(outer.strides[axis], outer.shape[axis] - 1);
  }
  if (!std::ranges::equal(reach, radix.shape, std::less<>())) return std::nullopt;
  return result;
}

std::optional<View> operand_view(const Dims& operand, const Dims& shape, const View& mapping) {
  auto seen = compose({shape, row_major(operand).strides}, mapping);
  for (std::size_t axis = 0; seen && axis < seen->shape.size(); ++axis) {
    if (seen->strides[axis] == 0) seen->shape[axis] = 1;
  }
  return seen;
}

View row_major(const Dims& shape) { return normalized_view({shape, contiguous(shape).strides}); }

View view_of(const Graph& graph, const Node& node) {
  return {graph.type(node.outputs[0]).shape, node.ints("strides"), node.ints("offset")[0]};
}

std::optional<Dims> dense_order(const View& view, std::int64_t elements) {
  Dims order = all_axes(view.shape.size());
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](std::int64_t axis) { return view.strides[axis]; });
  std::int64_t reach = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    if (view.shape[order[i]] != 1 && view.strides[order[i]] != reach) return std::nullopt;
    reach *= view.shape[order[i]];
  }
  if (view.offset != 0 || reach != elements) return std::nullopt;
  return order;
}

ValueId view(Graph& graph, ValueId x, View mapping) {
  const TensorType type = contiguous(mapping.shape, graph.type(x).dtype);
  require_valid_view(mapping.strides.size() == mapping.shape.size(), "view with the strides",
                     graph.type(x).shape, mapping.strides);
  mapping = normalized_view(std::move(mapping));
  if (mapping == row_major(graph.type(x).shape)) return x;
  return graph
      .add(Opcode::View, {x}, {{"strides", mapping.strides}, {"offset", Dims{mapping.offset}}},
           {type})
      .front();
}

ValueId reshape(Graph& graph, ValueId x, const Dims& shape) {
  require_valid_view(contiguous(shape).elements() == graph.type(x).elements(), "reshape to",
                     graph.type(x).shape, shape);
  return view(graph, x, row_major(shape));
}

ValueId permute(Graph& graph, ValueId x, const Dims& axes) {
  const View whole = row_major(graph.type(x).shape);
  require_valid_view(std::ranges::is_permutation(axes, all_axes(whole.shape.size())), "permute by",
                     whole.shape, axes);
  View mapping;
  for (const std::int64_t axis : axes) {
    mapping.shape.push_back(whole.shape[axis]);
    mapping.strides.push_back(whole.strides[axis]);
  }
  return view(graph, x, std::move(mapping));
}

ValueId transpose(Graph& graph, ValueId x) {
  Dims axes = all_axes(std::max<std::size_t>(graph.type(x).rank(), 2));
  std::swap(axes.back(), axes[axes.size() - 2]);
  return permute(graph, x, axes);
}

ValueId slice(Graph& graph, ValueId x, std::size_t axis, std::int64_t first, std::int64_t count,
              std::int64_t step) {
  View mapping = row_major(graph.type(x).shape);
  require_valid_view(axis < mapping.shape.size() && first >= 0 && count >= 0 && step > 0 &&
                         (count == 0 || (first < mapping.shape[axis] &&
                                         count - 1 <= (mapping.shape[axis] - 1 - first) / step)),
                     "slice by axis, first, count and step", mapping.shape,
                     {static_cast<std::int64_t>(axis), first, count, step});
  mapping.offset = count == 0 ? 0 : first * mapping.strides[axis];
  mapping.shape[axis] = count;
  mapping.strides[axis] *= count > 1 ? step : 0;
  return view(graph, x, std::move(mapping));
}

ValueId expand(Graph& graph, ValueId x, const Dims& shape) {
  const View whole = row_major(graph.type(x).shape);
  require_valid_view(shape.size() >= whole.shape.size(), "expand to", whole.shape, shape);
  View mapping{shape, Dims(shape.size() - whole.shape.size(), 0)};
  for (std::size_t axis = 0; axis < whole.shape.size(); ++axis) {
    require_valid_view(whole.shape[axis] == 1 || whole.shape[axis] == shape[mapping.strides.size()],
                       "expand to", whole.shape, shape);
    mapping.strides.push_back(whole.strides[axis]);
  }
  return view(graph, x, std::move(mapping));
}

ValueId concat(Graph& graph, std::vector<ValueId> parts, std::size_t axis) {
  if (parts.empty()) throw std::invalid_argument("concat needs at least one operand");
  if (parts.size() == 1) return parts.front();
  const TensorType& first = graph.type(parts.front());
  Dims shape = first.shape;
  for (std::size_t i = 1; i < parts.size(); ++i) {
    // A part of the wrong rank is skipped here, and `Graph::add` reports it.
    if (axis < std::min(shape.size(), graph.type(parts[i]).rank()))
      shape[axis] += graph.type(parts[i]).shape[axis];
  }
  const TensorType type = contiguous(shape, first.dtype);
  return graph
      .add(Opcode::Concat, std::move(parts), {{"axis", Dims{static_cast<std::int64_t>(axis)}}},
           {type})
      .front();
}

}  // namespace aoe::graph
