// Lowers each call of a traced graph, and binds its arguments and results to storages.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/aten/recording.h"
#include "frontend/aten/single_call/lower.h"
#include "frontend/aten/traced_graph/relative_view.h"

namespace aoe::aten {

struct BoundCall {
  /// Set if the call is left to PyTorch. Otherwise the members from `call` on are valid.
  std::optional<std::string> refusal;
  std::set<std::size_t> reads;  ///< The storages that it reads.
  std::set<std::size_t> writes;

  Call call;  ///< In the form that `lower_in_graph` takes.
  Lowering lowering;
  /// The location of each argument and result of `call` that is a plain tensor.
  std::vector<std::optional<LocatedTensor>> arguments;
  std::vector<std::optional<LocatedTensor>> results;

  [[nodiscard]] const std::optional<LocatedTensor>& operator[](const Slot& slot) const {
    return (slot.kind == Slot::Argument ? arguments : results).at(slot.index);
  }
};

struct BoundGraph {
  std::vector<BoundCall> events;
  /// The base of each plain storage: the tensor that covers it, which is a graph input or the first
  /// result that is written to it.
  std::map<std::size_t, LocatedTensor> bases;
};

/// Returns a reason if a call with this part must be left to PyTorch.
using Veto = std::function<std::optional<std::string>(const graph::Graph& part)>;

BoundGraph bind_calls(const TracedGraph& traced, const Veto& veto);

/// Sets `bound.call`, `bound.arguments` and `bound.results` from the event.
void flatten_call(const Event& event, BoundCall& bound);

/// Returns nothing if kernels cannot read the tensor.
std::optional<LocatedTensor> locate(const Tensor& tensor, const Place& place);

}  // namespace aoe::aten
