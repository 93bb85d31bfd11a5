// The model's own calls in a recorded step: no data loading, dropout, loss or backward pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "frontend/aten/recording.h"
#include "frontend/aten/sighting.h"

namespace aoe::aten {

/// A forward pass in evaluation mode, on the CPU, in single-assignment form: the `storage` of a
/// place is an index into `values`, and a call that works in place makes a new value.
struct ForwardPass {
  struct Value {
    /// The tensor that it was written as. Empty if no call wrote it, or it is not plain.
    std::optional<Located> written;
    bool from_weights = false;
    bool from_data = false;
    std::optional<double> number;  ///< Set if it was filled with one known number.
  };

  std::vector<Value> values;
  /// The calls that depend on both the weights and the data. What else they read is an input of
  /// the model if it is `from_data`, and otherwise a constant.
  std::vector<Event> calls;
  std::set<std::size_t> outputs;
  /// The shape of the model's first input.
  graph::Dims input_shape;
  /// By value, offset and element count: the first tensor that was seen there.
  std::map<std::tuple<std::size_t, std::int64_t, std::int64_t>, Located> first_seen;

  /// The shape that these elements had before they were reshaped or transposed.
  [[nodiscard]] Located original(const Located& tensor) const;
};

/// One for each compiled forward graph, and for each run of eager calls between backward passes.
/// Calls that apply no parameter to data make none.
std::vector<ForwardPass> forward_passes(const Step& step);

}  // namespace aoe::aten
