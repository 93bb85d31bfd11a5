// Infers the shapes of a graph's values, and which of its nodes kernels can compute.
//
// Most operators need no rule for their shapes: the node is imported at several sizes, and the
// sizes of its results are fitted. If the graphs differ in more than sizes, the node is left to the
// host.
#pragma once

#include <map>
#include <utility>

#include "converter/regions/body.h"

namespace aoe::regions {

class Inference {
 public:
  /// `nested` is set for a branch or a loop's body. It may never run, so a node in it whose shapes
  /// do not fit is an error only when it does.
  Inference(Values& values, Body& body, bool nested)
      : values_(values), body_(body), nested_(nested) {}

  /// Adds the graph's nodes and results to the body. Throws `std::invalid_argument`, naming the
  /// node.
  void add_graph(const onnx::GraphDef& graph);
  void add(NodeDef node);

  [[nodiscard]] Values& values() const { return values_; }
  [[nodiscard]] Body& body() const { return body_; }
  [[nodiscard]] NodeWriter writer_for(const NodeDef& node);
  /// Sets a value's type and shape, with a new symbol for each size that is unknown.
  void define(const std::string& name, onnx::ElementType type,
              const std::optional<PartialExtents>& shape, const Dims& typical,
              std::vector<Definition>& definitions);

 private:
  struct Probe;

  void infer(NodeDef node);
  bool fold(const NodeDef& node);
  void add_ranked(NodeDef node);
  void require_equal(const NodeDef& node, const std::vector<std::pair<Extent, Extent>>& pairs);
  std::string expanded(const NodeDef& reader, const std::string& name, const Extents& by,
                       const PartialExtents& result);
  Probe probe(const NodeDef& node, const Extents& candidates);
  void add_to_host(RunNode node, const std::optional<PartialExtents>& first_shape,
                   const Dims& typical);

  Values& values_;
  Body& body_;
  bool nested_;
  std::set<std::string> results_;
  std::map<std::pair<std::string, Extents>, std::string> expansions_;
};

}  // namespace aoe::regions
