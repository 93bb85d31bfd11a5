// Imports some of a model's nodes at several sizes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/plan/open_region.h"
#include "converter/regions/values.h"
#include "graph/model.h"

namespace aoe::regions {

/// Whether a node in a region reads that input in each run. It does not read constants, or shapes
/// that follow from the sizes.
bool is_read_at_run_time(const NodeDef& node, std::size_t input, const Values& values);

/// Nodes whose inputs all have a known type and rank.
class NodeGroup {
 public:
  /// `nodes` are in topological order.
  NodeGroup(const std::vector<const NodeDef*>& nodes, Names outputs, const Values& values,
            const SizeSolver& sizes);

  [[nodiscard]] const Names& inputs() const { return inputs_; }
  /// The open sizes that it is given.
  [[nodiscard]] const Extents& open_sizes() const { return open_sizes_; }

  /// The graph at each point, or at the first if no size is open. Throws like `onnx::translate`.
  [[nodiscard]] std::vector<graph::Model> instances(std::span<const Dims> points) const;

 private:
  void add_constant(const std::string& name, std::set<std::string>& defined);

  const Values& values_;
  Names inputs_;
  std::vector<Extents> input_shapes_;
  /// The elements of the first initializers, which are shapes.
  std::vector<Extents> shape_operands_;
  Extents open_sizes_;
  onnx::ModelDef model_;
  std::vector<onnx::TensorDef> constants_;
};

/// Checks that the instances differ only in sizes, and turns each literal that is a size or its
/// reciprocal into a scalar input. Returns those, or nothing if anything else differs.
std::optional<std::vector<plan::SizeScalar>> unify_instances(std::span<graph::Model> instances,
                                                             graph::ExtentFitter& fitter);

}  // namespace aoe::regions
