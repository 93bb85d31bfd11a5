// The dataflow graph that every front end builds and every generator reads.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "graph/operators.h"
#include "graph/tensor.h"

namespace aoe::graph {

/// An index into `Graph::values`.
using ValueId = std::size_t;
using Attributes = std::map<std::string, std::variant<Dims, double>, std::less<>>;

enum class Role : std::uint8_t {
  Tensor,    ///< A buffer, or a value computed inside the graph.
  Constant,  ///< An input buffer that keeps its contents between calls, and may be prepacked.
  Scalar,    ///< A float given at run time, such as a learning rate. Its rank is 0.
};

/// A tensor in a graph. Size-1 axes have stride 0. Strides matter only on the inputs and outputs.
struct Value {
  TensorType type;
  Role role = Role::Tensor;
  bool operator==(const Value&) const = default;
};

/// The name of the model's node that a node was made for, if that is known. It is only for display,
/// so it is no part of equality, of a key or of a file.
struct Label {
  std::shared_ptr<const std::string> name;
  bool operator==(const Label& /*other*/) const { return true; }
};

/// One use of an operator. `graph/operators.def` lists the operands and attributes of each.
struct Node {
  Opcode op = Opcode::Opaque;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  std::string opaque_name;  ///< Set only if `op` is `Opcode::Opaque`.
  Label label;

  /// The operator's name, for keys, files and messages.
  [[nodiscard]] const std::string& name() const;
  /// These two read an attribute. They throw `std::invalid_argument` if it is missing or has the
  /// other type.
  [[nodiscard]] const Dims& ints(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name) const;
  bool operator==(const Node&) const = default;
};

/// The extents and strides that a kernel takes at run time. See `graph/analysis/open_sizes.h`.
struct OpenSizes {
  /// Used instead of a `ValueId` for the extent of a loop, which belongs to no value.
  static constexpr ValueId kExtent = ~ValueId{0};
  static constexpr std::int64_t kFixed = -1;

  /// Maps a value and an axis to the position of that stride in the kernel's run-time sizes.
  std::map<std::pair<ValueId, std::size_t>, std::int64_t> slots;
  /// The value of each run-time size that the subgraph is tuned at, which its own types also hold.
  /// A kernel may be given any other.
  Dims typical;

  [[nodiscard]] bool empty() const { return typical.empty(); }
  [[nodiscard]] std::int64_t slot(ValueId id, std::size_t axis) const {
    const auto found = slots.find({id, axis});
    return found == slots.end() ? kFixed : found->second;
  }
  bool operator==(const OpenSizes&) const = default;
};

/// Nodes are in topological order. A subgraph has no views: a reshaped or transposed buffer is
/// described by the type of the input or output.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;   ///< The kernel's input buffers and its scalars, each in order.
  std::vector<ValueId> outputs;  ///< The kernel's buffers after the inputs.
  OpenSizes open;                ///< Empty if all sizes are fixed.

  [[nodiscard]] const TensorType& type(ValueId id) const { return values.at(id).type; }

  ValueId input(TensorType type, Role role = Role::Tensor);
  ValueId scalar();
  /// A number that is part of the graph's meaning, such as the 1/n of a mean. Its rank is 0.
  ValueId constant(double value);
  /// Adds a node whose single result can be inferred from its operands: a pointwise operator, a
  /// reduction, `matmul`, `take`, `argmax` or `cumsum`. The result is float32, with these
  /// exceptions: `take` and the `amax` of integers keep their dtype, and `argmax` and sums of
  /// integers are int64. Throws `std::invalid_argument` if the operands do not fit the operator.
  ValueId add(Opcode op, std::vector<ValueId> operands, Attributes attributes = {});
  /// Adds a node of any operator in the table, given the types of its results. Throws like `add`.
  std::vector<ValueId> add(Opcode op, std::vector<ValueId> operands, Attributes attributes,
                           std::vector<TensorType> results);
  /// Adds a node for an operator that is not in the table.
  std::vector<ValueId> add_opaque(std::string name, std::vector<ValueId> operands,
                                  std::vector<TensorType> results);
  /// Adds `node` with new outputs of the given types. Throws like `add`.
  std::vector<ValueId> add_node(Node node, std::vector<TensorType> results);
  /// Gives the label to the nodes from position `first` on that have none.
  void label_nodes(std::size_t first, const Label& label);
  /// Makes a computed value an output, laid out by `strides`.
  void output(ValueId id, Dims strides);

  bool operator==(const Graph&) const = default;
};

/// Throws `std::invalid_argument` unless the graph obeys the rules that the methods of `Graph`
/// check.
void validate(const Graph& graph);

/// The values behind a kernel's buffers: the inputs that are not scalars, then the outputs.
std::vector<ValueId> buffer_values(const Graph& graph);
/// The values behind a kernel's scalars.
std::vector<ValueId> scalar_values(const Graph& graph);

/// A graph that one kernel computes. It is either a heavy operator followed by pointwise operators
/// on its result (its epilogue), or a chain: pointwise operators and reductions over one domain.
/// `graph/analysis/fusion.h` has the exact rules.
using Subgraph = Graph;

inline OpKind kind_of(const Node& node) { return operator_of(node.op).kind; }
inline bool is_heavy(const Node& node) { return operator_of(node.op).heavy; }
/// The opcode of a heavy node, to switch over. Throws `std::logic_error` for any other node.
HeavyOpcode heavy_opcode(const Node& node);
/// The first heavy node, or null if the subgraph is a chain.
const Node* heavy_node(const Subgraph& subgraph);

/// The node that computes each value, indexed by `ValueId`. Null for inputs.
std::vector<const Node*> producers(const Graph& graph);
/// The number that `id` stands for, if a `constant` node defines it.
std::optional<double> constant_value(const Graph& graph, ValueId id);

}  // namespace aoe::graph
