#include "converter/regions/split_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "converter/regions/assemble.h"
#include "converter/regions/flatten.h"
#include "converter/regions/inference.h"
#include "converter/regions/loops.h"

namespace aoe::regions {
namespace {

namespace om = runtime::om;

/// For each axis, the name or the number that the file declares, or else the name of the input's
/// size that it equals.
Names size_names(const onnx::ValueDef& declared, const Facts& facts, const SizeSolver& sizes) {
  Names names = declared.symbols;
  for (std::size_t axis = 0; axis < names.size(); ++axis) {
    if (const std::int64_t size = declared.shape.value()[axis]; size >= 0)
      names[axis] = std::to_string(size);
  }
  if (!facts.shape) return names;
  if (names.size() != facts.shape->size()) names.assign(facts.shape->size(), "");
  for (std::size_t axis = 0; axis < names.size(); ++axis) {
    const auto symbol = sizes.resolve((*facts.shape)[axis]).as_symbol();
    // A name such as "x[0]" is ours, and not the file's.
    if (symbol && names[axis].empty() && !sizes.symbols()[*symbol].name.ends_with(']'))
      names[axis] = sizes.symbols()[*symbol].name;
  }
  return names;
}

runtime::Port port_of(const onnx::ValueDef& declared, const Facts& facts, const SizeSolver& sizes,
                      const char* kind) {
  const onnx::ElementType type = facts.type != 0 ? facts.type : declared.type;
  const std::string name = fmt::format("{} {}", kind, onnx::quote(declared.name));
  if (type == 0)
    throw std::invalid_argument(name + " is not a tensor, and only tensors are supported");
  if (declared.type != 0 && declared.type != type) {
    throw std::invalid_argument(fmt::format("{} is declared as {}, but computed as {}", name,
                                            onnx::type_name(declared.type), onnx::type_name(type)));
  }
  const runtime::ElementType* element = runtime::find_element_type(type);
  if (element == nullptr)
    throw std::invalid_argument(
        fmt::format("{} is {}, which is not supported", name, onnx::type_name(type)));
  runtime::Port port{declared.name, std::string(element->name)};
  port.any_rank = !facts.shape;
  for (const Extent& size : facts.shape.value_or(Extents{}))
    port.shape.push_back(sizes.resolve(size).constant().value_or(-1));
  if (port.is_open()) port.size_names = size_names(declared, facts, sizes);
  return port;
}

/// Lets an error name the input whose index is out of range.
void note_index_bounds(SplitModel& model) {
  for (const om::Instruction& instruction : model.program.main.instructions) {
    if (instruction.kind != om::Instruction::Kind::Region) continue;
    const Dims& bounds = model.regions[instruction.region].index_bounds;
    for (std::size_t i = 0; i < bounds.size(); ++i) {
      const auto port =
          std::ranges::find(model.inputs, instruction.node.inputs[i], &runtime::Port::name);
      if (port != model.inputs.end() && bounds[i] > 0)
        port->rows = port->rows == 0 ? bounds[i] : std::min(port->rows, bounds[i]);
    }
  }
}

/// An output continues an input if it appends to it, or has its name with "present" for "past".
std::vector<om::CachedPair> cached_pairs(const SplitModel& model) {
  const om::Block& main = model.program.main;
  std::map<std::size_t, std::size_t> output_of;
  for (const om::Instruction& instruction : main.instructions) {
    if (instruction.kind != om::Instruction::Kind::Region) continue;
    for (const om::Append& append : model.regions[instruction.region].region.appends) {
      const auto input = std::ranges::find(main.parameters, instruction.inputs[append.input]);
      const auto output = std::ranges::find(main.results, instruction.outputs[append.output]);
      if (input != main.parameters.end() && output != main.results.end())
        output_of[input - main.parameters.begin()] = output - main.results.begin();
    }
  }
  std::map<std::string, std::size_t> outputs;
  for (const runtime::Port& port : model.outputs)
    outputs.emplace(port.name, &port - model.outputs.data());
  std::vector<om::CachedPair> pairs;
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    const std::string& name = model.inputs[i].name;
    for (const std::string_view past : {"past_key_values", "past"}) {
      const auto found = name.starts_with(past) ? outputs.find("present" + name.substr(past.size()))
                                                : outputs.end();
      if (found != outputs.end() && model.outputs[found->second].dtype == model.inputs[i].dtype)
        output_of.try_emplace(i, found->second);
    }
    const auto taken = [&](std::size_t output) {
      return std::ranges::count(pairs, output, &om::CachedPair::output) > 0;
    };
    if (output_of.contains(i) && !taken(output_of[i])) pairs.push_back({i, output_of[i]});
  }
  return pairs;
}

}  // namespace

bool has_recurrent_layer(const onnx::ModelDef& model) {
  const auto has_one = [](const onnx::GraphDef& graph) {
    return std::ranges::any_of(graph.nodes, is_recurrent);
  };
  return has_one(model.graph) || std::ranges::any_of(model.functions, [&](const auto& entry) {
           return has_one(entry.second.body);
         });
}

SplitModel split_model(const onnx::ModelDef& model, const SplitOptions& options) {
  Values values;
  const onnx::GraphDef graph = flatten(model, values);
  Body main;
  for (const om::Symbol& symbol : options.symbols)
    main.sizes.note_size(main.sizes.add_symbol(symbol));
  SplitModel split;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const onnx::ValueDef& input = graph.inputs[i];
    values[main.parameters.emplace_back(input.name)] = {input.type, options.input_shapes[i]};
    split.inputs.push_back(port_of(input, values[input.name], main.sizes, "input"));
  }
  Inference(values, main, false).add_graph(graph);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i)
    split.outputs.push_back(
        port_of(model.graph.outputs[i], values[main.results[i]], main.sizes, "output"));
  split.program.input_shapes = options.input_shapes;
  assemble(main, values, options, split);
  note_index_bounds(split);
  split.program.cached = cached_pairs(split);
  return split;
}

}  // namespace aoe::regions
