// What a subgraph computes, as the text that its key hashes.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// Makes sure that a key covers every attribute. Code that encodes an attribute in the key gets it
/// from here, and whatever nobody asked for goes into the hash by name and value.
class KeyAttributes {
 public:
  /// The attribute, or null if the node lacks it. The caller must encode it.
  const Dims* find(const Node& node, std::string_view name) {
    return node.attributes.contains(name) ? &get(node, name) : nullptr;
  }
  const Dims& get(const Node& node, std::string_view name) {
    mark_encoded(node, {name});
    return node.ints(name);
  }
  /// For attributes that reach the key by another way, such as through a shape.
  void mark_encoded(const Node& node, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) encoded_.emplace(node.outputs[0], name);
  }

  /// The text of all other attributes. Empty if there are none.
  [[nodiscard]] std::string remaining(const std::vector<const Node*>& nodes) const;

 private:
  /// A node is identified by its first result, which is the same in a copy of the node.
  std::set<std::pair<ValueId, std::string_view>> encoded_;
};

/// The dataflow as canonical text, which does not depend on the order in which nodes were added.
class Dataflow {
 public:
  Dataflow(const Subgraph& graph, KeyAttributes& attributes);

  std::string text;
  /// The values of the constants, in the order of their uses. They are not in `text`.
  std::vector<double> constants;
  std::vector<ValueId> counters;   ///< The results of iotas and random numbers.
  std::vector<const Node*> nodes;  ///< In the order of `text`, with a constant at each use.
  std::vector<std::string> operators;

 private:
  void visit(const Subgraph& graph, ValueId id);

  KeyAttributes& attributes_;
  std::vector<const Node*> producers_;
  std::vector<std::string> names_;
  std::size_t results_ = 0;
};

}  // namespace aoe::graph
