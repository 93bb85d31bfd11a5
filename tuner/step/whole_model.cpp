#include "tuner/step/whole_model.h"

#include "frontend/aten/traced_graph/recorded_step.h"

namespace aoe::tuner {

WholeModel whole_model(const graph::Model& model, int level) {
  return {model.graph.nodes.size(), [&model, level](const WholeModel::Optimizer& optimize) {
            std::vector<ModelPart> parts;
            parts.push_back(optimize(model.graph, {.level = level, .weights = model.weights}));
            return parts;
          }};
}

WholeModel compiled_step(const dump::Workload& workload) {
  const aten::Step& step = workload.recordings.front().steps.back();
  const auto cut = [&](const WholeModel::Optimizer& optimize) {
    std::vector<ModelPart> parts;
    const auto plan = [&](const aten::Region& region) {
      ModelPart& part = parts.emplace_back(optimize(region.graph, region.options));
      part.scalars = region.scalars;
      const graph::Graph& graph = part.optimized.graph;
      std::vector<graph::TensorType> outputs;
      for (const graph::ValueId id : graph.outputs) outputs.push_back(graph.type(id));
      return outputs;
    };
    aten::partition_step(step, aten::ChangingCalls(workload.recordings), plan,
                         [](const aten::TracedGraph&, const aten::Partition&) {});
    return parts;
  };
  std::size_t calls = step.graphs.empty() ? step.events.size() : 0;
  for (const aten::TracedGraph& traced : step.graphs) calls += traced.events.size();
  // A call is lowered to a few nodes.
  return {4 * calls, cut};
}

}  // namespace aoe::tuner
