// The rewrites that graph mode applies to ATen calls. `python/aoe/_compile/rewrites.py` applies
// them to FX graphs, and `as_compiled` to an eager dump, so that both fuse into the same subgraphs.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "frontend/aten/recording.h"

namespace aoe::aten {

/// The dataflow of one call, without sizes. A value is a node of an FX graph, or a dump's storage.
struct CallFlow {
  std::string op;
  std::size_t input = 0;  ///< The argument `self`.
  std::size_t result = 0;
  std::string dtype;  ///< The dtype of `input`.
  /// The arguments after `self`. A symbolic number is given by its name.
  std::vector<std::variant<double, std::string>> bounds;
  bool returned = false;  ///< The user gets the result, and may overwrite it.
};

/// The gradient of `hardtanh` can read the clamped result instead of the input, as the result is at
/// a bound wherever the input was beyond it. The next layer saves the result anyway, so the input
/// need not be saved. Maps the position of each such gradient to the value that it should read.
std::map<std::size_t, std::size_t> find_clamped_results(const std::vector<CallFlow>& calls);

/// Applies that rewrite to an eager step, and replaces its dropouts by `aoe::dropout`.
Step as_compiled(Step step);

}  // namespace aoe::aten
