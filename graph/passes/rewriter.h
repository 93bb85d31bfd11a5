// Rebuilds a graph node by node, so that a pass only says what may stand in for one value.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph::passes {

/// Between passes, only the strides of inputs and opaque results mean anything, and an output may
/// be an input or be listed twice.
class Rewriter {
 public:
  /// Sees each result just after its node was copied. It may add nodes, and gives a value of the
  /// same shape and dtype to use instead.
  using Rule = std::function<std::optional<ValueId>(Rewriter&, ValueId)>;

  /// Nodes that are no longer needed are dropped.
  static Graph apply(const Graph& from, const Rule& rule);

  Graph graph;

  /// These return copies, as adding a node moves the graph's own.
  [[nodiscard]] Dims shape(ValueId id) const { return graph.type(id).shape; }
  [[nodiscard]] std::optional<Node> producer(ValueId id);
  [[nodiscard]] std::optional<Node> producer(ValueId id, std::string_view op);
  /// The producer, if it is `op` and its result has just `count` uses.
  [[nodiscard]] std::optional<Node> own(ValueId id, std::string_view op, std::size_t count = 1);
  /// The producer, if its result has one use.
  [[nodiscard]] std::optional<Node> own(ValueId id);
  /// As an operand or an output, counting the nodes that are still to come.
  [[nodiscard]] std::size_t uses(ValueId id);
  /// Whether it is the same in every run.
  [[nodiscard]] bool fixed(ValueId id);
  /// Whether a rewrite must keep every bit of it. See `graph/passes/discontinuities.h`.
  [[nodiscard]] bool before_jump(ValueId id);
  /// The value of a `constant`.
  [[nodiscard]] std::optional<double> number(ValueId id);

 private:
  struct Facts {
    std::optional<std::size_t> producer;
    std::optional<std::size_t> uses;  ///< Unknown for what a rule added, which has one.
    bool fixed = false;
    bool before_jump = false;
  };
  Facts& facts(ValueId id);

  std::vector<Facts> facts_;
  std::size_t known_nodes_ = 0;
};

/// Appends a node of another graph, whose values `renamed` maps to those of `to`.
void copy_node(const Graph& from, Node node, Graph& to, std::vector<ValueId>& renamed);
/// A graph of those inputs and nothing else. `renamed` gets an entry for each value of `from`.
Graph copy_inputs(const Graph& from, std::vector<ValueId>& renamed);

}  // namespace aoe::graph::passes
