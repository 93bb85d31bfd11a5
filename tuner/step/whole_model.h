// What the tuner plans and times as a whole: a model, or the graphs of a compiled step.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/plan/plan.h"
#include "graph/model.h"
#include "subgraph_dump/workload.h"
#include "support/key.h"

namespace aoe::tuner {

/// An optimised graph, which becomes one program.
struct ModelPart {
  graph::Optimized optimized;
  graph::OptimizeOptions options;
  std::optional<support::Key> key;  ///< That of its choices in the bank, if it takes any.
  std::vector<float> scalars;
};

struct WholeModel {
  using Optimizer = std::function<ModelPart(const graph::Graph&, graph::OptimizeOptions)>;
  /// Runs it once.
  using Run = std::function<void()>;

  std::size_t nodes = 0;
  /// One part's layouts may decide the next one's inputs, so this calls the optimizer itself.
  std::function<std::vector<ModelPart>(const Optimizer&)> cut;
  /// Puts the parts' plans and loaded programs together. Without it, the programs run in order, on
  /// made-up data.
  std::function<Run(std::span<const plan::Plan>, std::vector<runtime::Program>,
                    const compiler::Target&)>
      assemble;
};

// The results refer to the arguments.
WholeModel whole_model(const graph::Model& model, int level);
/// The graphs of the first rank's last step, without the calls that are left to PyTorch. The
/// workload must have that step.
WholeModel compiled_step(const dump::Workload& workload);

}  // namespace aoe::tuner
