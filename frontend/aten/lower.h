// From a framework call to subgraphs. Tuning a dump and eager reuse both come through here, so the
// keys that are tuned are the keys that are looked up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "frontend/aten/call.h"
#include "graph/graph.h"

namespace aoe::aten {

/// An argument or a result of the call.
struct Slot {
  enum Kind : std::uint8_t { Argument, Result };
  Kind kind = Argument;
  std::size_t index = 0;
  bool operator==(const Slot&) const = default;
};

/// One kernel's share of a call. The parts of a call do not depend on each other.
struct Part {
  graph::Subgraph subgraph;
  std::vector<Slot> inputs;          ///< For each input buffer.
  std::vector<Slot> outputs;         ///< An argument here is updated in place.
  std::vector<std::size_t> scalars;  ///< The argument behind each scalar.
  /// Set on a bias gradient, which is the first argument summed over these axes. PyTorch gets it
  /// nearly free with the weight gradient, and alone it costs as much, unless asked for as a sum.
  std::optional<graph::Dims> bias_axes;
};

/// Undefined; a new tensor, laid out as PyTorch would; or the argument with that index.
using Result = std::variant<std::monostate, graph::TensorType, std::size_t>;

struct Lowering {
  std::vector<Result> results;
  std::vector<Part> parts;
  /// The argument that selects results, with which PyTorch can be asked for some of the parts.
  std::optional<std::size_t> mask;
  /// A NaN in the first result may stand for an index out of range, which PyTorch must report.
  bool nan_is_fault = false;
};

/// Why a call stays with the framework.
struct Refusal {
  std::string reason;
};

/// Refuses whatever PyTorch would reject, so that the user gets PyTorch's own error.
std::variant<Lowering, Refusal> lower(const Call& call);

/// `lower`, which also refuses a call whose recorded results are not those that it predicts.
std::variant<Lowering, Refusal> lower_recorded(const Call& call);

/// For a call that is one of a graph's: it has its results, its tensors are row-major, and the
/// tensors of a list are arguments of their own, `tensors.0` and so on. More operators are taken,
/// and a part is any graph whose inputs and outputs are reshapes of the call's tensors.
std::variant<Lowering, Refusal> lower_in_graph(const Call& call);

/// The call that does the work of one part as its first, and as little else as PyTorch allows.
/// Throws `std::invalid_argument` if the call is refused, or has no such part.
Call isolate(const Call& call, std::size_t part);

/// Every operator that `lower` may accept, with its overload. PyTorch may lack some of them.
std::vector<std::string> lowered_operators();
/// "add" for "aten.add_.Tensor".
std::string base_name(std::string_view op);

}  // namespace aoe::aten
