// Lowers one ATen call to subgraphs. Tuning a dump and eager mode both use this, so the keys that
// are tuned are the keys that are looked up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/aten/call.h"
#include "graph/graph.h"

namespace aoe::aten {

/// The reason for having no kernel where a call computes nothing.
inline constexpr const char* kOnlyViews = "it only views or allocates memory";

/// Identifies an argument or a result of the call.
struct Slot {
  enum Kind : std::uint8_t { Argument, Result };
  Kind kind = Argument;
  std::size_t index = 0;
  bool operator==(const Slot&) const = default;
};

/// The work of a call that one kernel does. The parts of a call are independent of each other.
struct Part {
  graph::Subgraph subgraph;
  std::vector<Slot> inputs;          ///< The tensor behind each input buffer.
  std::vector<Slot> outputs;         ///< The same for outputs. An argument is updated in place.
  std::vector<std::size_t> scalars;  ///< The argument behind each scalar.
  /// Set if the part is a bias gradient: the first argument, summed over these axes. PyTorch
  /// computes it almost for free beside the weight gradient. Asked for alone, it costs as much as
  /// both, so it is raced against `sum` instead.
  std::optional<graph::Dims> bias_axes;
};

/// What a call returns at one position: an undefined tensor, a new tensor with the strides that
/// PyTorch would give it, or the argument with this index.
using Result = std::variant<std::monostate, graph::TensorType, std::size_t>;

struct Lowering {
  std::vector<Result> results;
  std::vector<Part> parts;
  /// The index of the `output_mask` argument, through which PyTorch can compute just some parts.
  std::optional<std::size_t> mask;
  /// A NaN in the first result may mean that an index was out of range, which PyTorch must report.
  bool nan_means_bad_index = false;
};

/// Pairs an ATen operator with the names of the graph operators that one of its parts became.
using LoweredOperators = std::set<std::pair<std::string, std::set<std::string>>>;

/// The reason why a call is left to PyTorch.
struct Refusal {
  std::string reason;
};

/// Lowers a call for eager mode. It refuses any call that PyTorch would reject, so that the user
/// gets PyTorch's own error.
std::variant<Lowering, Refusal> lower(const Call& call);

/// Like `lower`, but also refuses the call if its recorded results differ from the predicted ones.
std::variant<Lowering, Refusal> lower_recorded(const Call& call);

/// Lowers a call of a traced graph. The call must include its results, its tensors must be
/// row-major, and a list of tensors must be flattened into the arguments `tensors.0`, `tensors.1`
/// and so on. This accepts more operators than `lower`. A part may be any graph, whose inputs and
/// outputs are reshapes of the call's tensors.
std::variant<Lowering, Refusal> lower_in_graph(const Call& call);

/// Returns a call whose first part is the given part, and which does as little other work as
/// PyTorch allows. Throws `std::invalid_argument` if the call is refused, or has no such part.
Call isolate(const Call& call, std::size_t part);

/// Every operator overload that `lower` may accept. Some of them may not exist in PyTorch.
std::vector<std::string> eager_operators();
/// Strips the namespace, the overload and the in-place mark: "aten.add_.Tensor" gives "add".
std::string base_name(std::string_view op);

}  // namespace aoe::aten
