// The graphs that `atc` will read once the model of a training dump has been exported to ONNX.
//
//   forward_pass     which recorded calls are the model, in evaluation mode
//   exported_graph   those calls as a graph, with export_rules for what ONNX spells differently
//   one_sample       that graph at batch 1
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "frontend/aten/inference/exported_graph.h"
#include "frontend/aten/recording.h"

namespace aoe::aten {

struct PredictedExport {
  ExportedGraph exported;
  /// The dump's batch ÷ this graph's.
  std::int64_t batch_ratio = 1;
};

/// Returns whether to go on.
using ExportVisitor = std::function<bool(const PredictedExport&)>;

/// Visits the graphs of each forward pass: for both exporters, at its own batch and at batch 1.
/// Of passes that differ only in sizes other than the batch, the first stands for all.
void predict_exports(const std::vector<Recording>& recordings, const ExportVisitor& visit);

}  // namespace aoe::aten
