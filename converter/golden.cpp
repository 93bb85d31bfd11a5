#include "converter/golden.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "frontend/ascend/single_op.h"
#include "frontend/onnx/onnx_file.h"
#include "graph/reference/reference.h"

namespace aoe::converter {
namespace {

namespace fs = std::filesystem;
using runtime::Port;

graph::Model golden_model(const fs::path& golden, const runtime::om::Contents& contents,
                          const std::vector<Port>& inputs) {
  if (golden.extension() == ".json") {
    for (ascend::SingleOp& op : ascend::read_single_ops(golden)) {
      if (op.name == contents.model) return std::move(op.model);
    }
    throw std::invalid_argument(
        fmt::format("--golden {} has no operator {}.", golden.string(), contents.model));
  }
  const onnx::OnnxFile file(golden);
  std::map<std::string, graph::Dims> shapes;
  for (const Port& port : inputs) shapes[port.name] = port.shape;
  return file.read(shapes);
}

/// The address of each of the model's inputs, or nothing if its ports are not these.
std::optional<std::vector<const void*>> golden_inputs(const graph::Model& model,
                                                      const runtime::om::Specialisation& one,
                                                      const Feed& feed) {
  const graph::Graph& graph = model.graph;
  const auto fits = [&](const Port& port, graph::ValueId id) {
    return port.shape == graph.type(id).shape && port.dtype == dtype_name(graph.type(id).dtype);
  };
  if (!std::ranges::equal(one.outputs, graph.outputs, fits)) return std::nullopt;
  std::vector<const void*> addresses;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    addresses.push_back(model.weights[i].get());
    if (graph.values[graph.inputs[i]].role == graph::Role::Constant) continue;
    const auto port = std::ranges::find(one.inputs, model.input_names[i], &Port::name);
    if (port == one.inputs.end() || !fits(*port, graph.inputs[i])) return std::nullopt;
    addresses.back() = feed.inputs[port - one.inputs.begin()].data.data();
  }
  return addresses;
}

}  // namespace

std::vector<OutputError> compare_with_golden(const runtime::Session& session, Feed& feed,
                                             const fs::path& golden) {
  const runtime::om::Contents& contents = session.contents();
  const runtime::om::Specialisation& one = contents.specialisations[feed.specialisation];
  const graph::Model model = golden_model(golden, contents, one.inputs);
  const auto inputs = golden_inputs(model, one, feed);
  if (!inputs) {
    throw std::invalid_argument(
        fmt::format("--golden {} has other inputs or outputs than the .om file, which was "
                    "converted from {}.",
                    golden.string(), contents.model));
  }
  session.run(feed.specialisation, buffers_of(feed.inputs), buffers_of(feed.outputs));
  const std::vector<graph::Expected> expected = graph::reference(model.graph, *inputs);
  std::vector<OutputError> errors;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors.push_back({graph::relative_error(model.graph.type(model.graph.outputs[i]),
                                            feed.outputs[i].data.data(), expected[i]),
                      expected[i].tolerance});
  }
  return errors;
}

}  // namespace aoe::converter
