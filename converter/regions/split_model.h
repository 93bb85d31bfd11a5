// Splits a model whose sizes or control are open into regions, which become kernels, and host
// operators. To read this folder:
//
//   flatten          inlines functions
//   inference        gives each value a shape in symbols, with the help of
//     size_arithmetic  follows sizes through Shape, Gather, Concat and the like
//     shape_rules, windows, operands, host_types   what cannot be read off a rule's results
//     control_flow, loops   If and Loop; Scan and recurrent layers as Loop
//   size_solver      equalities between sizes, and the sample values of the symbols
//   instances        imports nodes at those values
//   schedule         groups the nodes
//   assemble         makes the instructions; stored_images keeps images channels-last between them
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/plan/open_region.h"
#include "frontend/onnx/definition.h"
#include "runtime/om/interpreted.h"
#include "runtime/port.h"

namespace aoe::regions {

struct SplitOptions {
  /// The shapes of the model's inputs. Each size is a constant or one of `symbols`.
  std::vector<std::optional<graph::Extents>> input_shapes;
  std::vector<runtime::om::Symbol> symbols;
  int opt_level = 2;
  bool use_kernels = true;  ///< Without, every node is a host operator.
};

struct SplitModel {
  std::vector<runtime::Port> inputs;
  std::vector<runtime::Port> outputs;
  runtime::om::Interpreted program;  ///< Its regions are still those below.
  std::vector<plan::OpenRegion> regions;
  /// The nodes that the float64 reference computes, each with the reason.
  std::vector<std::string> slow_nodes;
};

/// Whether the model is split even if its rules accept it at fixed sizes.
bool has_recurrent_layer(const onnx::ModelDef& model);

/// `model` is prepared. Throws `std::invalid_argument`, naming the node that is refused.
SplitModel split_model(const onnx::ModelDef& model, const SplitOptions& options);

}  // namespace aoe::regions
