// Tells whether a frozen graph's plan is right for the weights of a call.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "frontend/aten/traced_graph/partition.h"

namespace aoe::python {

/// The addresses of a graph's frozen weights, by their positions among its arguments.
using WeightAddresses = std::map<std::size_t, std::uintptr_t>;

/// The region's options, with its weights at those addresses.
graph::OptimizeOptions with_weights(const aten::Region& region, const WeightAddresses& addresses);

/// Whether a factor may be folded into a weight depends on their values. Modules of one class share
/// a compiled graph, so a plan may be given other weights than those that it was made for.
class FoldCheck {
 public:
  /// Adds a region that was planned with those weights.
  void add(const aten::Region& region, const WeightAddresses& addresses);
  /// Whether the plan is right for all weights.
  [[nodiscard]] bool empty() const { return regions_.empty(); }

  /// Returns empty bytes if the plan suits these arguments, or else a key for the plan they need.
  nanobind::bytes operator()(const nanobind::list& arguments);

 private:
  /// The cached result for one set of weights.
  struct Answer {
    nanobind::object owner;  ///< A weak reference to the first weight.
    std::vector<std::uint64_t> stamp;
    std::string key;
  };

  std::vector<aten::Region> regions_;
  std::set<std::size_t> weights_;
  std::string planned_;
  std::vector<Answer> answers_;
};

}  // namespace aoe::python
