// Copies, casts, fills and joins. Inside a graph most of them come to need no kernel of their own.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "frontend/aten/lowering/builder.h"
#include "frontend/aten/lowering/strides.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::aten {
namespace {

using graph::Dims;
using graph::DType;
using graph::Graph;
using graph::Opcode;
using graph::TensorType;
using graph::ValueId;
using Name = Builder::Name;

/// Integers stay with PyTorch. They are indices and counters, which seldom part a region.
TensorType moved_result(const Builder& b) {
  TensorType type = b.traced_result();
  require(type.dtype == DType::Float32 || type.dtype == DType::Bool,
          fmt::format("its result is {}", graph::dtype_name(type.dtype)));
  require(!b.has("pin_memory") || !b.flag("pin_memory"), "it pins memory");
  return type;
}

ValueId copied(Graph& g, ValueId x, const TensorType& type) {
  return g.add(Opcode::Copy, {x}, {}, {type}).front();
}

/// Converts and broadcasts the argument to the result.
void convert(Builder& b, Name name) {
  const TensorType to = moved_result(b);
  const TensorType from = b.any_tensor(name);
  require(to.dtype == DType::Float32 || from.dtype == DType::Float32 || from.dtype == to.dtype,
          "it converts integers");
  Graph& g = b.part();
  const ValueId y = copied(g, b.read(name, padded(from, to.rank())), to);
  if (b.call().op != "aten.copy_.default") return b.result(0, to, y);
  b.update("self", y, to.strides);
  b.declare(0, std::size_t{0});
}

/// `number` is the name of an argument, or the number itself.
void fill_with(Builder& b, std::variant<Name, double> number) {
  const TensorType type = moved_result(b);
  require(type.dtype == DType::Float32 && type.elements() > 0, "it fills no floats");
  Graph& g = b.part();
  const Name* name = std::get_if<Name>(&number);
  const ValueId y =
      copied(g, name != nullptr ? b.scalar(*name) : g.constant(std::get<double>(number)), type);
  if (!b.call().op.starts_with("aten.fill_.") && !b.call().op.starts_with("aten.zero_.")) {
    return b.result(0, type, y);
  }
  b.update("self", y, type.strides);
  b.declare(0, std::size_t{0});
}

void join_tensors(Builder& b, bool stacked) {
  const TensorType type = moved_result(b);
  const std::int64_t axis = wrap_axis(b.integer("dim"), type.rank());
  Graph& g = b.part();
  std::vector<ValueId> parts;
  for (const auto& [name, value] : b.call().arguments) {
    const auto* tensor = value.get<Tensor>();
    if (tensor == nullptr || std::ranges::count(tensor->shape, 0) > 0) continue;
    Dims shape = b.tensor(name, type.dtype).shape;
    if (stacked) shape.insert(shape.begin() + std::min(axis, std::ssize(shape)), 1);
    parts.push_back(b.read(name, graph::contiguous(shape, type.dtype)));
  }
  b.result(0, type, copied(g, graph::concat(g, std::move(parts), axis), type));
}

/// Gives the stretch of a result that has that length along the axis and starts at `first`.
using Filler = std::function<ValueId(std::int64_t first, std::int64_t count)>;

/// `x` from position `first` along an axis of `length`, with `filler` on both sides.
ValueId surrounded(Graph& g, ValueId x, std::int64_t axis, std::int64_t first, std::int64_t length,
                   const Filler& filler) {
  const std::int64_t end = first + g.type(x).shape.at(axis);
  require(first >= 0 && end <= length);
  std::vector<ValueId> parts;
  if (first > 0) parts.push_back(filler(0, first));
  parts.push_back(x);
  if (end < length) parts.push_back(filler(end, length - end));
  return graph::concat(g, std::move(parts), axis);
}

Filler filled(Graph& g, ValueId number, Dims shape, std::int64_t axis) {
  return [&g, number, shape = std::move(shape), axis](std::int64_t, std::int64_t count) {
    Dims stretch = shape;
    stretch[axis] = count;
    return copied(g, number, graph::contiguous(std::move(stretch)));
  };
}

/// The gradients of `slice` and `select`, which lie among zeros, and their scatters, which lie
/// among the rest of `self`.
void scatter_slice(Builder& b, Name source) {
  const TensorType type = b.traced_result();
  const std::int64_t axis = wrap_axis(b.integer("dim"), type.rank());
  const std::int64_t length = type.shape[axis];
  Dims shape = b.tensor(source).shape;
  const Name start = b.has("index") ? "index" : "start";
  std::int64_t first = b.has(start) ? b.integer(start) : 0;
  if (first < 0) first = std::max<std::int64_t>(first + length, 0);
  if (b.has("index")) shape.insert(shape.begin() + std::min(axis, std::ssize(shape)), 1);
  require(!b.has("step") || b.integer("step") == 1, "it skips elements");
  require(shape.size() == type.rank());

  Graph& g = b.part();
  const ValueId x = b.read(source, graph::contiguous(shape));
  const ValueId rest = b.has("self") ? b.read("self", b.tensor("self")) : g.constant(0);
  const Filler sliced = [&](std::int64_t from, std::int64_t count) {
    return graph::slice(g, rest, axis, from, count);
  };
  const ValueId y =
      surrounded(g, x, axis, first, length, b.has("self") ? sliced : filled(g, rest, shape, axis));
  b.result(0, type, copied(g, y, type));
}

void pad_with_number(Builder& b) {
  const TensorType type = b.traced_result();
  const Dims pad = b.integers("pad");
  require(pad.size() % 2 == 0 && pad.size() / 2 <= type.rank() && type.elements() > 0);
  Graph& g = b.part();
  ValueId y = b.read("self", b.tensor("self"));
  const ValueId number = b.equals("value", 0) ? g.constant(0) : b.scalar("value");
  for (std::size_t i = 0; i < pad.size(); i += 2) {
    const auto axis = static_cast<std::int64_t>(type.rank() - 1 - i / 2);
    const std::int64_t cut = std::max<std::int64_t>(-pad[i], 0);
    const std::int64_t kept =
        g.type(y).shape.at(axis) - cut + std::min<std::int64_t>(pad[i + 1], 0);
    require(kept > 0, "it cuts all of its input away");
    y = graph::slice(g, y, axis, cut, kept);
    y = surrounded(g, y, axis, pad[i] + cut, type.shape[axis],
                   filled(g, number, g.type(y).shape, axis));
  }
  b.result(0, type, copied(g, y, type));
}

}  // namespace

void add_graph_movement_rules(Rules& rules) {
  const auto add = [&](std::initializer_list<Name> ops, const Rules::mapped_type& rule) {
    for (const Name op : ops) rules[fmt::format("aten.{}", op)] = rule;
  };
  add({"clone.default", "_to_copy.default", "lift_fresh_copy.default"},
      [](Builder& b) { convert(b, "self"); });
  add({"copy.default", "copy_.default"}, [](Builder& b) { convert(b, "src"); });
  rules["prims.convert_element_type.default"] = [](Builder& b) { convert(b, "a"); };

  add({"zeros.default", "zeros_like.default", "new_zeros.default", "zero.default", "zero_.default"},
      [](Builder& b) { fill_with(b, 0.0); });
  add({"ones.default", "ones_like.default", "new_ones.default"},
      [](Builder& b) { fill_with(b, 1.0); });
  add({"full.default", "full_like.default", "new_full.default"},
      [](Builder& b) { fill_with(b, "fill_value"); });
  add({"fill.Scalar", "fill_.Scalar"}, [](Builder& b) { fill_with(b, "value"); });
  add({"scalar_tensor.default"}, [](Builder& b) { fill_with(b, "s"); });

  add({"cat.default"}, [](Builder& b) { join_tensors(b, false); });
  add({"stack.default"}, [](Builder& b) { join_tensors(b, true); });
  add({"slice_backward.default", "select_backward.default"},
      [](Builder& b) { scatter_slice(b, "grad_output"); });
  add({"slice_scatter.default", "select_scatter.default"},
      [](Builder& b) { scatter_slice(b, "src"); });
  add({"constant_pad_nd.default"}, pad_with_number);
}

}  // namespace aoe::aten
