// Copies, casts, fills and concatenations. Inside a graph, most of them fuse into other kernels.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "frontend/decompositions/layout.h"
#include "graph/view.h"

namespace aoe::aten {
namespace {

/// Returns the result's type. Integer results are left to PyTorch: they are indices and counters,
/// which seldom split a region.
TensorType moved_result(const CallBuilder& b) {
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
void convert(CallBuilder& b, Name name) {
  const TensorType to = moved_result(b);
  const TensorType from = b.any_tensor(name);
  require(to.dtype == DType::Float32 || from.dtype == DType::Float32 || from.dtype == to.dtype,
          "it converts integers");
  Graph& g = b.part();
  const ValueId y = copied(g, b.read(name, with_rank(from, to.rank())), to);
  if (b.call().op != "aten.copy_.default") return b.result(0, to, y);
  b.update("self", y, to.strides);
  b.declare(0, std::size_t{0});
}

/// `number` is the name of an argument, or the number itself.
void fill_with(CallBuilder& b, std::variant<Name, double> number) {
  const TensorType type = moved_result(b);
  require(type.dtype == DType::Float32 && type.elements() > 0,
          "its result is empty or not floating-point");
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

void join_tensors(CallBuilder& b, bool stacked) {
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

/// Gives each element along the axis `step` places. It takes number `phase`, and zeros the others.
ValueId spread(Graph& g, ValueId x, std::int64_t axis, std::int64_t step, std::int64_t phase) {
  Dims shape = g.type(x).shape;
  Dims columns = shape;
  columns.insert(columns.begin() + axis + 1, 1);
  Dims places(columns.size(), 1);
  places[axis + 1] = step;
  const ValueId place =
      g.add(Opcode::Iota, {}, {{"axis", Dims{axis + 1}}}, {graph::contiguous(places)}).front();
  const ValueId taken = g.add(Opcode::Eq, {place, g.constant(static_cast<double>(phase))});
  shape[axis] *= step;
  return graph::reshape(
      g, g.add(Opcode::Where, {taken, graph::reshape(g, x, columns), g.constant(0)}), shape);
}

/// Surrounds `source` with zeros (the gradients of `slice` and `select`), or with the rest of
/// `self` (`slice_scatter` and `select_scatter`).
void scatter_slice(CallBuilder& b, Name source) {
  const TensorType type = b.traced_result();
  const std::int64_t axis = wrap_axis(b.integer("dim"), type.rank());
  const std::int64_t length = type.shape[axis];
  Dims shape = b.tensor(source).shape;
  const Name start = b.has("index") ? "index" : "start";
  std::int64_t first = b.has(start) ? b.integer(start) : 0;
  if (first < 0) first = std::max<std::int64_t>(first + length, 0);
  if (b.has("index")) shape.insert(shape.begin() + std::min(axis, std::ssize(shape)), 1);
  require(shape.size() == type.rank());
  const std::int64_t step = b.has("step") && shape[axis] > 1 ? b.integer("step") : 1;
  require(step == 1 || !b.has("self"), "it skips elements");
  require(step > 0 && first + (shape[axis] - 1) * step < length);

  Graph& g = b.part();
  ValueId x = b.read(source, graph::contiguous(shape));
  const std::int64_t phase = first % step;
  first -= phase;
  const std::int64_t end = std::min(first + shape[axis] * step, length);
  if (step > 1) x = graph::slice(g, spread(g, x, axis, step, phase), axis, 0, end - first);
  std::vector<ValueId> parts{x};
  if (b.has("self")) {
    const ValueId rest = b.read("self", b.tensor("self"));
    if (first > 0) parts.insert(parts.begin(), graph::slice(g, rest, axis, 0, first));
    if (end < length) parts.push_back(graph::slice(g, rest, axis, end, length - end));
  } else {
    frontend::GraphBuilder builder(g);
    parts = {frontend::pad(builder, x, axis, first, length - end, g.constant(0))};
  }
  b.result(0, type, copied(g, graph::concat(g, std::move(parts), axis), type));
}

void roll(CallBuilder& b) {
  const TensorType type = moved_result(b);
  const Dims shifts = b.integers("shifts");
  Dims axes = b.integers("dims");
  Graph& g = b.part();
  ValueId y = b.read("self", b.tensor("self", type.dtype));
  if (axes.empty()) {
    y = graph::reshape(g, y, {type.elements()});
    axes = {0};
  }
  require(axes.size() == shifts.size() && g.type(y).rank() > 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t axis = wrap_axis(axes[i], g.type(y).rank());
    const std::int64_t length = g.type(y).shape[axis];
    const std::int64_t moved = (shifts[i] % length + length) % length;
    if (moved == 0) continue;
    y = graph::concat(g,
                      {graph::slice(g, y, axis, length - moved, moved),
                       graph::slice(g, y, axis, 0, length - moved)},
                      axis);
  }
  b.result(0, type, copied(g, graph::reshape(g, y, type.shape), type));
}

void constant_pad(CallBuilder& b) {
  const TensorType type = b.traced_result();
  const Dims pads = b.integers("pad");
  require(pads.size() % 2 == 0 && pads.size() / 2 <= type.rank() && type.elements() > 0);
  frontend::GraphBuilder builder(b.part());
  ValueId y = b.read("self", b.tensor("self"));
  require(builder.rank(y) == type.rank());
  const ValueId number = b.equals("value", 0) ? builder.number(0) : b.scalar("value");
  for (std::size_t i = 0; i < pads.size(); i += 2) {
    const std::size_t axis = type.rank() - 1 - i / 2;
    y = frontend::crop(builder, y, axis, pads[i], pads[i + 1]);
    require(builder.elements(y) > 0, "it crops away all of its input");
    y = frontend::pad(builder, y, axis, std::max<std::int64_t>(pads[i], 0),
                      std::max<std::int64_t>(pads[i + 1], 0), number);
  }
  b.result(0, type, copied(builder.graph, y, type));
}

}  // namespace

void add_graph_movement_rules(Rules& rules) {
  const auto add = [&](std::initializer_list<Name> ops, const Rules::mapped_type& rule) {
    for (const Name op : ops) rules[fmt::format("aten.{}", op)] = rule;
  };
  add({"clone.default", "_to_copy.default", "lift_fresh_copy.default"},
      [](CallBuilder& b) { convert(b, "self"); });
  add({"copy.default", "copy_.default"}, [](CallBuilder& b) { convert(b, "src"); });
  rules["prims.convert_element_type.default"] = [](CallBuilder& b) { convert(b, "a"); };

  add({"zeros.default", "zeros_like.default", "new_zeros.default", "zero.default", "zero_.default"},
      [](CallBuilder& b) { fill_with(b, 0.0); });
  add({"ones.default", "ones_like.default", "new_ones.default"},
      [](CallBuilder& b) { fill_with(b, 1.0); });
  add({"full.default", "full_like.default", "new_full.default"},
      [](CallBuilder& b) { fill_with(b, "fill_value"); });
  add({"fill.Scalar", "fill_.Scalar"}, [](CallBuilder& b) { fill_with(b, "value"); });
  add({"scalar_tensor.default"}, [](CallBuilder& b) { fill_with(b, "s"); });

  add({"cat.default"}, [](CallBuilder& b) { join_tensors(b, false); });
  add({"stack.default"}, [](CallBuilder& b) { join_tensors(b, true); });
  add({"slice_backward.default", "select_backward.default"},
      [](CallBuilder& b) { scatter_slice(b, "grad_output"); });
  add({"slice_scatter.default", "select_scatter.default"},
      [](CallBuilder& b) { scatter_slice(b, "src"); });
  add({"constant_pad_nd.default"}, constant_pad);
  add({"roll.default"}, roll);
}

}  // namespace aoe::aten
