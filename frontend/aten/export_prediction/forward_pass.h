// Extracts the model's forward pass from a recorded step, without data loading, dropout, the loss
// or the backward pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "frontend/aten/recording.h"
#include "frontend/aten/traced_graph/relative_view.h"

namespace aoe::aten {

/// A forward pass in evaluation mode, on the CPU, in single-assignment form: the `storage` of a
/// place is an index into `values`, and a call that works in place makes a new value.
struct ForwardPass {
  struct Value {
    /// The result that defined it. Empty if no call wrote it, or if that result is not plain.
    std::optional<LocatedTensor> written;
    bool from_weights = false;
    bool from_data = false;
    std::optional<double> number;  ///< Set if it was filled with one known number.
  };

  std::vector<Value> values;
  /// The calls that depend on both the weights and the data. Any other value that they read is an
  /// input of the model if it is `from_data`, and otherwise a constant.
  std::vector<Event> calls;
  std::set<std::size_t> outputs;
  /// The shape of the model's first input.
  graph::Dims input_shape;
  /// The first tensor that was seen with each value, offset and number of elements.
  std::map<std::tuple<std::size_t, std::int64_t, std::int64_t>, LocatedTensor> first_seen;

  /// Returns the tensor as it was before it was reshaped or transposed.
  [[nodiscard]] LocatedTensor original(const LocatedTensor& tensor) const;
};

/// Returns a pass for each compiled forward graph, and for each run of eager calls between backward
/// passes. Calls that never apply a parameter to data give no pass.
std::vector<ForwardPass> forward_passes(const Step& step);

}  // namespace aoe::aten
