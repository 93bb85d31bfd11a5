#include "converter/regions/host_types.h"

#include <algorithm>
#include <stdexcept>

#include "converter/regions/instances.h"
#include "converter/regions/operands.h"
#include "converter/regions/windows.h"
#include "frontend/decompositions/axes.h"
#include "frontend/onnx/node_context.h"

namespace aoe::regions {
namespace {

host::StaticType static_type(const Facts& facts, const SizeSolver& sizes) {
  host::StaticType type{facts.type};
  if (!facts.shape) return type;
  Dims& shape = type.shape.emplace();
  for (const Extent& size : *facts.shape)
    shape.push_back(sizes.resolve(size).constant().value_or(-1));
  return type;
}

HostType from_static(const host::StaticType& given) {
  HostType type{given.type};
  if (!given.shape) return type;
  PartialExtents& shape = type.shape.emplace();
  for (const std::int64_t size : *given.shape)
    shape.push_back(size >= 0 ? std::optional<Extent>(size) : std::nullopt);
  return type;
}

/// Opens an axis of a sequence's tensors. With `change` 1 the axis is new, and with -1 it is
/// dropped.
host::StaticType with_open_axis(host::StaticType type, std::int64_t axis, std::int64_t change) {
  if (!type.shape) return type;
  Dims& shape = *type.shape;
  const auto at = shape.begin() + frontend::wrap_axis(axis, shape.size() + (change > 0 ? 1 : 0));
  if (change == 0) *at = -1;
  if (change > 0) shape.insert(at, -1);
  if (change < 0) shape.erase(at);
  return type;
}

std::optional<HostType> sequence_type(const NodeDef& node, const Values& values,
                                      const SizeSolver& sizes) {
  const std::string op = op_of(node);
  const Facts* first = values.input(node, 0);
  if (op == "SequenceEmpty") return HostType{};
  if (first == nullptr) return std::nullopt;
  const host::StaticType item = first->items.value_or(host::StaticType{});
  const std::int64_t axis = integer_or(node, "axis", 0);
  if (op == "SequenceAt") return from_static(item);
  if (op == "ConcatFromSequence")
    return from_static(
        with_open_axis(item, axis, std::int64_t{integer_or(node, "new_axis", 0) != 0}));
  if (op == "SplitToSequence") {
    const bool drops = values.input(node, 1) == nullptr && integer_or(node, "keepdims", 1) == 0;
    return HostType{.items = with_open_axis(static_type(*first, sizes), axis, drops ? -1 : 0)};
  }
  HostType type{.items = first->items};
  if (op == "SequenceErase" || (op == "Identity" && first->type == 0)) return type;
  if (op != "SequenceInsert" && op != "SequenceConstruct") return std::nullopt;
  for (std::size_t i = op == "SequenceInsert" ? 1 : 0;
       i < (op == "SequenceInsert" ? 2 : node.inputs.size()); ++i) {
    if (const Facts* added = values.input(node, i))
      type.items = common_items(type.items, static_type(*added, sizes));
  }
  return type;
}

/// Whether an open size of the first input can give a size that no one expression follows.
bool is_piecewise(const NodeDef& node) {
  static const std::set<std::string> ops{"CenterCropPad", "Expand",  "Resize",  "Slice",
                                         "Split",         "Squeeze", "Upsample"};
  return ops.contains(op_of(node)) || !broadcast_inputs(node).empty();
}

/// The types of the outputs at each point. They come from the node's rule, if that takes the node.
std::vector<std::vector<host::StaticType>> sampled_types(const NodeDef& node, Values& values,
                                                         const SizeSolver& sizes,
                                                         std::span<const Dims> points) {
  std::vector<std::vector<host::StaticType>> all;
  const auto ranked = [&](const std::string& name) { return name.empty() || values[name].shape; };
  try {
    Names wanted = node.outputs;
    std::erase(wanted, "");
    if (points.empty() || onnx::find_rule(node.op) == nullptr ||
        !std::ranges::all_of(node.inputs, ranked))
      throw onnx::NeedsHost("");
    for (const graph::Model& one : NodeGroup({&node}, wanted, values, sizes).instances(points)) {
      std::vector<host::StaticType>& types = all.emplace_back(node.outputs.size());
      for (std::size_t i = 0, next = 0; i < types.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        const graph::TensorType& type = one.graph.type(one.graph.outputs[next++]);
        types[i] = {onnx::element_type(type.dtype), type.shape};
      }
    }
    return all;
  } catch (const std::invalid_argument&) {
    all.clear();
  }
  constexpr std::int64_t kMostElements = 1024;
  std::vector<host::Value> known(node.inputs.size());
  std::vector<const host::Value*> constants(known.size());
  std::vector<host::StaticType> inputs(known.size());
  for (std::size_t i = 0; i < known.size(); ++i) {
    const Facts* facts = values.input(node, i);
    if (facts == nullptr) continue;
    inputs[i] = static_type(*facts, sizes);
    if (facts->is_constant() && product_of(facts->shape.value()).constant() <= kMostElements)
      constants[i] = &(known[i] = values.contents(node.inputs[i]));
  }
  for (std::size_t p = 0; p < std::max<std::size_t>(points.size(), 1); ++p) {
    for (std::size_t i = 0; i < inputs.size() && !points.empty(); ++i) {
      if (inputs[i].shape)
        inputs[i].shape = evaluate_all(values[node.inputs[i]].shape.value(), points[p]);
    }
    try {
      all.push_back(host::infer_outputs(node, inputs, constants));
    } catch (const std::invalid_argument&) {
      all.emplace_back();  // The operator reports it, if it is run at such sizes.
    }
    all.back().resize(node.outputs.size());
  }
  return all;
}

/// Fits the sizes of an output. It leaves the rank unknown unless that is the same at all points.
HostType fitted_type(const std::vector<std::vector<host::StaticType>>& sampled, std::size_t output,
                     graph::ExtentFitter& fitter) {
  HostType type = from_static(sampled[0][output]);
  for (std::size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
    Dims seen;
    for (const std::vector<host::StaticType>& types : sampled) {
      const Dims shape = types[output].shape.value_or(Dims{});
      if (shape.size() != type.shape->size()) return {type.type};
      seen.push_back(shape[axis]);
    }
    (*type.shape)[axis] = std::ranges::min(seen) < 0 ? std::nullopt : fitter.fit(seen);
  }
  return type;
}

/// Keeps of a piecewise operator's shape what holds at every size.
void distrust(HostType& type, const NodeDef& node, const Values& values, const SizeSolver& sizes) {
  const std::string op = op_of(node);
  const Extents input = sizes.resolve(values[node.inputs[0]].shape.value_or(Extents{}));
  const std::vector<std::size_t> operands = broadcast_inputs(node);
  if (!operands.empty()) {
    type.shape.emplace();
    for (const std::size_t i : operands) {
      if (!values[node.inputs[i]].shape) return type.shape.reset();
      const Extents shape = sizes.resolve(values[node.inputs[i]].shape.value());
      type.shape = broadcast_shape(*type.shape, {shape.begin(), shape.end()});
    }
  } else if (op == "Squeeze" && node.inputs.size() < 2 && !node.attributes.contains("axes")) {
    type.shape.reset();
  } else if (op == "Split" && values[node.inputs[0]].shape) {
    const std::size_t axis = frontend::wrap_axis(integer_or(node, "axis", 0), input.size());
    type.shape.emplace(input.begin(), input.end())[axis].reset();
  } else if (type.shape) {
    std::ranges::fill(*type.shape, std::nullopt);
  }
}

}  // namespace

std::optional<host::StaticType> common_items(const std::optional<host::StaticType>& a,
                                             const std::optional<host::StaticType>& b) {
  if (!a || !b) return a ? a : b;
  if (a->type != b->type || !a->shape || !b->shape || a->shape->size() != b->shape->size())
    return host::StaticType{a->type == b->type ? a->type : 0};
  Dims shape = *a->shape;
  std::ranges::transform(shape, *b->shape, shape.begin(),
                         [](std::int64_t x, std::int64_t y) { return x == y ? x : -1; });
  return host::StaticType{a->type, shape};
}

std::vector<HostType> host_types(const NodeDef& node, Values& values, SizeSolver& sizes) {
  std::vector<HostType> types(node.outputs.size());
  if (const auto type = sequence_type(node, values, sizes)) {
    types.at(0) = *type;
    return types;
  }
  Extents open;
  for (const std::string& name : node.inputs) {
    if (name.empty()) continue;
    std::ranges::copy(values[name].shape.value_or(Extents{}), std::back_inserter(open));
    std::ranges::copy(values[name].known_elements().value_or(Extents{}), std::back_inserter(open));
  }
  const Facts* first = values.input(node, 0);
  const auto window =
      first != nullptr && first->shape ? read_window(node, values, *first->shape) : std::nullopt;
  for (const WindowAxis& axis : window.value_or(std::vector<WindowAxis>{})) {
    if (sizes.note_size(axis.output)) open.push_back(axis.output);
  }
  open = sizes.resolve(open);
  std::erase_if(open, [](const Extent& size) { return size.constant().has_value(); });
  const bool piecewise = !open.empty() && is_piecewise(node);
  std::vector<Dims> points;
  if (open.empty()) {
    points = {sizes.points()[0]};
  } else if (!piecewise && sizes.separate(open, false)) {
    points = sizes.points();
  }
  const auto sampled = sampled_types(node, values, sizes, points);
  points.resize(std::min(points.size(), sampled.size()));
  graph::ExtentFitter fitter(points);
  for (std::size_t i = 0; i < open.size() && points.size() > 1; ++i) fitter.add(open[i]);
  for (std::size_t i = 0; i < types.size(); ++i) {
    types[i] = fitted_type(sampled, i, fitter);
    types[i].is_exact = open.empty();
    if (piecewise) distrust(types[i], node, values, sizes);
  }
  return types;
}

}  // namespace aoe::regions
