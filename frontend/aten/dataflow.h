// A traced graph as regions for the planner, between the calls that stay with the framework.
// `torch.compile` and the tuning of a dump both come through here, so their keys agree.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontend/aten/binding.h"
#include "graph/optimize.h"

namespace aoe::aten {

/// Calls that run as one program.
struct Region {
  graph::Graph graph;
  graph::OptimizeOptions options;
  std::vector<std::size_t> inputs;   ///< The storage of each input that is not a scalar.
  std::vector<float> scalars;        ///< The value of each that is.
  std::vector<std::size_t> outputs;  ///< The storage of each output.
  /// Each framework operator, with the graph's operators that one of its parts became.
  std::set<std::pair<std::string, std::set<std::string>>> spellings;
};

/// Optimises a region, and gives the types that its outputs then have.
using Planner = std::function<std::vector<graph::TensorType>(const Region&)>;

struct Schedule {
  struct Stage {
    std::vector<std::size_t> events;
    /// Empty if the framework runs them. Else the planner's next region, which these two repeat.
    std::vector<std::size_t> outputs;
    std::vector<std::size_t> inputs;
  };

  std::vector<Stage> stages;
  /// For each event that stays with the framework, why.
  std::map<std::size_t, std::string> refusals;
  /// For each storage that a region makes, the tensor to allocate. Where the framework reads it,
  /// that is the traced one.
  std::map<std::size_t, graph::TensorType> made;
  std::set<std::size_t> relaid;  ///< Those of them whose layout the planner chose.
  /// For each of the graph's outputs that lies in one of those, where.
  std::vector<std::optional<graph::View>> outputs;
};

Schedule schedule(const Traced& traced, const Planner& planner, const Veto& veto = {});

}  // namespace aoe::aten
