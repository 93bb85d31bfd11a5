// Resampling and its gradient, one axis after the other.
#include "graph/analysis/resampling.h"
#include "graph/reference/array.h"

namespace aoe::graph::exact {
namespace {

Array resample_axis(const Array& from, std::size_t axis, const ResampledAxis& along,
                    bool gradient) {
  Dims shape = from.shape;
  shape[axis] = gradient ? along.inputs : along.outputs;
  Array to = zeros(shape);
  if (from.values.empty() || to.values.empty()) return to;
  const std::int64_t inner = contiguous(Dims(shape.begin() + axis + 1, shape.end())).elements();
  const std::int64_t outer = std::ssize(to.values) / inner / shape[axis];
  for (std::int64_t output = 0; output < along.outputs; ++output) {
    for (const auto& [input, weight] : along.taps(output)) {
      for (std::int64_t i = 0; i < outer; ++i) {
        const std::int64_t read = (i * from.shape[axis] + (gradient ? output : input)) * inner;
        const std::int64_t written = (i * shape[axis] + (gradient ? input : output)) * inner;
        for (std::int64_t j = 0; j < inner; ++j)
          to.values[written + j] += weight * from.values[read + j];
      }
    }
  }
  return to;
}

}  // namespace

Array resample(const Graph& graph, const Node& node, const Array& operand) {
  Array result;
  const Array* latest = &operand;
  std::size_t axis = 2;
  for (const ResampledAxis& along : resampled_axes(graph, node)) {
    result = resample_axis(*latest, axis++, along, node.op == Opcode::ResampleGrad);
    latest = &result;
  }
  return result;
}

}  // namespace aoe::graph::exact
