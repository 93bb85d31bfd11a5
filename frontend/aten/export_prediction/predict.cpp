#include "frontend/aten/export_prediction/predict.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "frontend/aten/export_prediction/one_sample.h"

namespace aoe::aten {
namespace {

std::vector<ExportStyle> styles_for(const ForwardPass& pass) {
  const bool reads_tokens = std::ranges::any_of(
      pass.calls, [](const Event& event) { return event.call.op == "aten.embedding.default"; });
  std::vector<ExportStyle> styles;
  for (const auto exporter : {ExportStyle::Exporter::Dynamo, ExportStyle::Exporter::TorchScript}) {
    styles.push_back({exporter});
    if (!reads_tokens) continue;
    styles.push_back({exporter, ExportStyle::Mask::Input});
    styles.push_back({exporter, ExportStyle::Mask::Constant});
  }
  return styles;
}

/// The batch is the input's first axis, or its second if the model mixes values along the first.
std::optional<std::size_t> batch_axis(const ForwardPass& pass) {
  for (std::size_t axis = 0; axis < std::min<std::size_t>(pass.input_shape.size(), 2); ++axis) {
    const std::int64_t batch = pass.input_shape[axis];
    if (batch <= 1 || for_one_sample(exported_graph(pass, {}, batch).graph, batch, axis)) {
      return axis;
    }
  }
  return std::nullopt;
}

bool visit_exports(const ForwardPass& pass, const ExportVisitor& visit) {
  const std::optional<std::size_t> axis = batch_axis(pass);
  const std::int64_t batch = pass.input_shape[axis.value_or(0)];
  std::vector<graph::Graph> visited;
  for (const ExportStyle& style : styles_for(pass)) {
    const ExportedGraph exported = exported_graph(pass, style, batch);
    if (std::ranges::count(visited, exported.graph) > 0) continue;
    visited.push_back(exported.graph);
    if (!visit({exported})) return false;
    auto single = axis && batch > 1 ? for_one_sample(exported.graph, batch, *axis) : std::nullopt;
    if (single && !visit({{std::move(*single), exported.lowered_operators}, batch})) return false;
  }
  return true;
}

/// Identifies a model by its operators and the shapes of their parameters.
std::string model_signature(const ForwardPass& pass) {
  std::string signature;
  for (const Event& event : pass.calls) {
    signature += event.call.op;
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const ForwardPass::Value& value = pass.values[event.places[i].storage];
      if (!value.from_weights || value.written) continue;
      signature += graph::shape_text(tensors[i]->shape) + ',';
    }
  }
  return signature;
}

}  // namespace

void predict_exports(const std::vector<Recording>& recordings, const ExportVisitor& visit) {
  std::set<std::pair<std::int64_t, std::string>> seen;
  for (const Recording& recording : recordings) {
    for (const Step& step : recording.steps) {
      for (const ForwardPass& pass : forward_passes(step)) {
        const bool is_new = seen.emplace(pass.input_shape[0], model_signature(pass)).second;
        if (is_new && !visit_exports(pass, visit)) return;
      }
    }
  }
}

}  // namespace aoe::aten
