#include "converter/regions/control_flow.h"

#include <algorithm>
#include <utility>

#include "converter/regions/host_types.h"
#include "frontend/decompositions/axes.h"

namespace aoe::regions {
namespace {

using frontend::require;

/// What holds for a value on every path that reaches some place.
struct Merged : HostType {
  Dims typical;
  bool heavy = false;

  bool operator==(const Merged& other) const {
    const auto fields = [](const Merged& one) {
      const host::StaticType item = one.items.value_or(host::StaticType{});
      return std::tuple{one.type, one.shape, one.items.has_value(), item.type, item.shape};
    };
    return fields(*this) == fields(other);
  }
};

/// A value of `body` as it is seen from outside, where only the first `outer_symbols` exist.
Merged seen_outside(const Facts& facts, const Body& body, std::size_t outer_symbols) {
  Merged seen{{.type = facts.type, .items = facts.items}, {}, facts.heavy};
  if (!facts.shape) return seen;
  PartialExtents& shape = seen.shape.emplace();
  for (const Extent& size : body.sizes.resolve(*facts.shape)) {
    std::set<std::size_t> symbols;
    size.collect_symbols(symbols);
    const bool outer = symbols.empty() || *symbols.rbegin() < outer_symbols;
    shape.push_back(outer ? std::optional(size) : std::nullopt);
    seen.typical.push_back(body.sizes.typical(size));
  }
  return seen;
}

/// `sizes` are those of the path that `b` comes from.
Merged merged(Merged a, const Merged& b, const SizeSolver& sizes) {
  a.items = common_items(a.items, b.items);
  a.heavy = a.heavy || b.heavy;
  if (a.type != b.type) a.type = 0;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) {
    a.shape.reset();
    return a;
  }
  for (std::size_t axis = 0; axis < a.shape->size(); ++axis) {
    std::optional<Extent>& size = (*a.shape)[axis];
    if (size && sizes.resolve(*size) != (*b.shape)[axis]) size.reset();
    a.typical[axis] = std::max(a.typical[axis], b.typical[axis]);
  }
  return a;
}

void define_merged(Inference& inference, const std::string& name, const Merged& value,
                   std::vector<Definition>& definitions) {
  if (name.empty()) return;
  inference.define(name, value.type, value.shape, value.typical, definitions);
  inference.values()[name].items = value.items;
  inference.values()[name].heavy = value.heavy;
}

}  // namespace

void add_branch(NodeDef node, Inference& outer) {
  Values& values = outer.values();
  const std::array branches{&body_of(node, "then_branch"), &body_of(node, "else_branch")};
  require(node.inputs.size() == 1 && !node.inputs[0].empty(), "it needs one condition");
  for (const onnx::GraphDef* branch : branches) {
    require(branch->inputs.empty() && branch->outputs.size() == node.outputs.size(),
            "its branches do not fit its outputs");
  }
  if (const std::optional<Dims> known = values.integers(node, 0); known && known->size() == 1) {
    const onnx::GraphDef& taken = *branches.at(known->front() != 0 ? 0 : 1);
    for (const NodeDef& inner : taken.nodes) outer.add(inner);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty())
        outer.writer_for(node).add("Identity", {taken.outputs[i].name}, {}, node.outputs[i]);
    }
    return;
  }
  const std::size_t outer_symbols = outer.body().sizes.symbols().size();
  RunNode run{std::move(node)};
  for (const onnx::GraphDef* branch : branches)
    Inference(values, run.bodies.emplace_back(Body{outer.body().sizes}), true).add_graph(*branch);
  for (std::size_t i = 0; i < run.def.outputs.size(); ++i) {
    const auto result = [&](const Body& body) {
      return seen_outside(values[body.results[i]], body, outer_symbols);
    };
    define_merged(outer, run.def.outputs[i],
                  merged(result(run.bodies[0]), result(run.bodies[1]), run.bodies[1].sizes),
                  run.definitions);
  }
  outer.body().nodes.push_back(std::move(run));
}

void add_loop(NodeDef node, Inference& outer) {
  Values& values = outer.values();
  const onnx::GraphDef& graph = body_of(node, "body");
  node.inputs.resize(std::max<std::size_t>(node.inputs.size(), 2));
  require(graph.inputs.size() == node.inputs.size() && graph.outputs.size() > node.outputs.size() &&
              graph.outputs.size() + 1 >= node.inputs.size() &&
              std::count(node.inputs.begin() + 2, node.inputs.end(), "") == 0,
          "its inputs and outputs are not its body's");
  node.outputs.resize(graph.outputs.size() - 1);
  const std::size_t outer_symbols = outer.body().sizes.symbols().size();
  std::vector<Merged> state{{{kInt64, PartialExtents{}}}, {{kBool, PartialExtents{}}}};
  for (std::size_t i = 2; i < node.inputs.size(); ++i)
    state.push_back(seen_outside(values[node.inputs[i]], outer.body(), outer_symbols));

  // Each round forgets what the body does not keep, so they come to an end.
  RunNode run{std::move(node), false, "", {}, {Body{outer.body().sizes}}};
  Body& body = run.bodies[0];
  for (std::vector<Merged> before; before != state;) {
    before = state;
    body = {outer.body().sizes};
    Inference inner(values, body, true);
    for (std::size_t i = 0; i < state.size(); ++i)
      define_merged(inner, body.parameters.emplace_back(graph.inputs[i].name), state[i],
                    body.definitions);
    inner.add_graph(graph);
    for (std::size_t i = 2; i < state.size(); ++i)
      state[i] = merged(state[i], seen_outside(values[body.results[i - 1]], body, outer_symbols),
                        body.sizes);
  }

  const Facts* trips = values.input(run.def, 0);
  const Extents count = trips != nullptr ? trips->known_elements().value_or(Extents{}) : Extents{};
  const bool counted = count.size() == 1 && outer.body().sizes.is_nonnegative(count[0]) &&
                       run.def.inputs[1].empty() && body.results[0] == body.parameters[1];
  for (std::size_t i = 0; i < run.def.outputs.size(); ++i) {
    if (i + 2 < state.size()) {
      define_merged(outer, run.def.outputs[i], state[i + 2], run.definitions);
      continue;
    }
    Merged scan = seen_outside(values[body.results[i + 1]], body, outer_symbols);
    runtime::om::ShapedType& empty = run.empty_scans.emplace_back(
        runtime::om::ShapedType{scan.type != 0 ? scan.type : onnx::kFloat, {0}});
    if (scan.shape) {
      for (const std::optional<Extent>& size : *scan.shape) empty.shape.push_back(size.value_or(0));
      scan.shape->insert(scan.shape->begin(), counted ? std::optional(count[0]) : std::nullopt);
      scan.typical.insert(scan.typical.begin(), 0);
    }
    define_merged(outer, run.def.outputs[i], scan, run.definitions);
  }
  outer.body().nodes.push_back(std::move(run));
}

}  // namespace aoe::regions
