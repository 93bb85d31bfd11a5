// Predicts the graphs that `atc` will read after a training dump's model is exported to ONNX.
//
//   forward_pass     which recorded calls are the model, in evaluation mode
//   exported_graph   those calls as a graph, with export_rules for what ONNX decomposes differently
//   one_sample       that graph at batch 1
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "frontend/aten/export_prediction/exported_graph.h"
#include "frontend/aten/recording.h"

namespace aoe::aten {

struct PredictedExport {
  ExportedGraph exported;
  /// The dump's batch size, divided by this graph's.
  std::int64_t batch_ratio = 1;
};

/// Returns false to stop the prediction.
using ExportVisitor = std::function<bool(const PredictedExport&)>;

/// Visits the graphs of each forward pass: for both exporters, at the recorded batch size and at 1.
/// If several passes differ only in sizes other than the batch, only the first is visited.
void predict_exports(const std::vector<Recording>& recordings, const ExportVisitor& visit);

}  // namespace aoe::aten
