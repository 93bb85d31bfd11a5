// Rebuilds a graph node by node, so that a pass only has to say what replaces one value.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph::passes {

/// The graph under construction, with queries for pattern matching. Between passes, strides matter
/// only on inputs and on the results of opaque nodes, and an output may be an input or be listed
/// twice.
class Rewriter {
 public:
  /// Called for each result just after its node is copied. It may add nodes, and return a
  /// replacement of the same shape and dtype.
  using Rule = std::function<std::optional<ValueId>(Rewriter&, ValueId)>;

  /// Applies the rule to every node, and drops the nodes that are no longer needed.
  static Graph apply(const Graph& from, const Rule& rule);

  Graph graph;

  /// These return copies, because adding a node invalidates references into the graph.
  [[nodiscard]] Dims shape(ValueId id) const { return graph.type(id).shape; }
  [[nodiscard]] std::optional<Node> producer(ValueId id);
  [[nodiscard]] std::optional<Node> producer(ValueId id, Opcode op);
  /// The producer, if it is `op` and its result has exactly `count` uses.
  [[nodiscard]] std::optional<Node> exclusive_producer(ValueId id, Opcode op,
                                                       std::size_t count = 1);
  /// The producer, if its result has one use.
  [[nodiscard]] std::optional<Node> exclusive_producer(ValueId id);
  /// The number of uses as an operand or an output, including nodes that are not yet copied.
  [[nodiscard]] std::size_t uses(ValueId id);
  /// Whether the value is the same in every run.
  [[nodiscard]] bool is_constant(ValueId id);
  /// Whether a rewrite must keep every bit of the value. See `discontinuities.h`.
  [[nodiscard]] bool feeds_discontinuity(ValueId id);
  /// The number, if a `constant` node defines the value.
  [[nodiscard]] std::optional<double> literal(ValueId id);

 private:
  struct Facts {
    std::optional<std::size_t> producer;
    std::optional<std::size_t> uses;  ///< Not set for a value that a rule added, which has one use.
    bool is_constant = false;
    bool feeds_discontinuity = false;
  };
  Facts& facts(ValueId id);

  std::vector<Facts> facts_;
  std::size_t known_nodes_ = 0;
};

/// Appends a node of `from` to `to`. `renamed` maps the values of `from` to those of `to`.
void copy_node(const Graph& from, Node node, Graph& to, std::vector<ValueId>& renamed);
/// A graph with the inputs of `from` and no nodes. `renamed` gets an entry for each value of
/// `from`.
Graph copy_inputs(const Graph& from, std::vector<ValueId>& renamed);

}  // namespace aoe::graph::passes
