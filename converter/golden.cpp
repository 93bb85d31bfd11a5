#include "converter/golden.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "converter/open_inputs.h"
#include "converter/rounding_noise.h"
#include "frontend/ascend/single_op.h"
#include "frontend/onnx/file/onnx_file.h"
#include "graph/reference/constant_folding.h"
#include "graph/reference/reference.h"
#include "runtime/host/cast.h"

namespace aoe::converter {
namespace {

namespace fs = std::filesystem;
using runtime::Port;

constexpr double kLeastThreshold = 1e-4;

graph::Model golden_model(const fs::path& golden, const runtime::om::Contents& contents,
                          const std::vector<Port>& inputs) {
  if (golden.extension() == ".json") {
    for (ascend::SingleOp& op : ascend::read_single_ops(golden)) {
      if (op.name == contents.model) return std::move(op.model);
    }
    throw std::invalid_argument(
        fmt::format("--golden {} has no operator {}.", golden.string(), contents.model));
  }
  const onnx::OnnxFile file(golden, runs_without_rule);
  if (regions::has_recurrent_layer(file.definition()) && contents.specialisations[0].interpreted)
    throw onnx::NeedsHost("its loops may be too long to unroll");
  std::map<std::string, graph::Dims> shapes;
  for (const Port& port : inputs) shapes[port.name] = port.shape;
  return file.read(shapes);
}

/// The address of each of the model's inputs, or nothing if its ports are not these.
std::optional<std::vector<const void*>> golden_inputs(const graph::Model& model,
                                                      const runtime::om::Specialisation& one,
                                                      const Feed& feed) {
  const graph::Graph& graph = model.graph;
  const auto fits = [&](const Port& port, graph::ValueId id) {
    return port.shape == graph.type(id).shape && port.dtype == dtype_name(graph.type(id).dtype);
  };
  if (!std::ranges::equal(one.outputs, graph.outputs, fits)) return std::nullopt;
  std::vector<const void*> addresses;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    addresses.push_back(model.weights[i].get());
    if (graph.values[graph.inputs[i]].role == graph::Role::Constant) continue;
    const auto port = std::ranges::find(one.inputs, model.input_names[i], &Port::name);
    if (port == one.inputs.end() || !fits(*port, graph.inputs[i])) return std::nullopt;
    addresses.back() = feed.inputs[port - one.inputs.begin()].data.data();
  }
  return addresses;
}

/// ‖values − expected‖ / ‖expected‖ over the finite elements, or the numerator if those are zero.
double relative_distance(const std::vector<double>& values, const std::vector<double>& expected) {
  double differences = 0;
  double squares = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double difference = values[i] - expected[i];
    if (!std::isfinite(difference)) continue;
    differences += difference * difference;
    squares += expected[i] * expected[i];
  }
  return std::sqrt(squares > 0 ? differences / squares : differences);
}

/// Raises the threshold of each quantised output that fails, to a multiple of the most that tipped
/// roundings move it. That varies widely for an output of few elements, so this draws again until
/// the output passes, or clearly will not.
void allow_for_quantization(const graph::Graph& graph, std::span<const void* const> inputs,
                            const std::vector<graph::Expected>& expected,
                            std::vector<OutputError>& errors) {
  constexpr double kMargin = 1.5;
  constexpr int kMostDraws = 16;
  // With this many elements, a draw is seldom far below the others.
  constexpr std::size_t kManyElements = 256;
  constexpr int kMostDrawsOfMany = 3;
  const std::vector<bool> quantized = outputs_after_quantizers(graph);
  for (int draw = 0; draw < kMostDraws; ++draw) {
    std::vector<std::size_t> failing;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const double error = errors[i].relative_error;
      const bool hopeless = expected[i].values.size() >= kManyElements &&
                            draw >= kMostDrawsOfMany && error > 2 * errors[i].threshold;
      if (quantized[i] && std::isfinite(error) && !errors[i].passes() && !hopeless)
        failing.push_back(i);
    }
    if (failing.empty()) return;
    const auto tipped = graph::reference(with_tipped_roundings(graph, draw), inputs);
    for (const std::size_t i : failing) {
      const double allowed = kMargin * relative_distance(tipped[i].values, expected[i].values);
      if (allowed <= errors[i].threshold) continue;
      errors[i].threshold = allowed;
      errors[i].allows_for_quantization = true;
    }
  }
}

[[noreturn]] void refuse_golden(const fs::path& golden, const runtime::om::Contents& contents) {
  throw std::invalid_argument(fmt::format(
      "--golden {} has other inputs or outputs than the .om file, which was converted from {}.",
      golden.string(), contents.model));
}

OutputError error_between(const host::Value& actual, const host::Value& expected) {
  constexpr double kThresholdOf16Bits = 2e-2;
  const bool exact = !host::is_floating(expected.type);
  OutputError error{
      0, host::element_bytes(expected.type) > 2 || exact ? kLeastThreshold : kThresholdOf16Bits};
  const auto doubles = [](const host::Value& value) {
    const host::Value wide = host::cast(value, onnx::kDouble);
    return std::vector(wide.as<double>().begin(), wide.as<double>().end());
  };
  const std::vector<double> values = doubles(actual);
  const std::vector<double> wanted = doubles(expected);
  const auto comparable = [&](double a, double b) {
    return a == b ||
           (!exact && (std::isfinite(a) ? std::isfinite(b) : std::isnan(a) && std::isnan(b)));
  };
  error.relative_error =
      actual.shape == expected.shape && std::ranges::equal(values, wanted, comparable)
          ? relative_distance(values, wanted)
          : std::numeric_limits<double>::infinity();
  return error;
}

/// For a model that is not one graph: runs it without kernels, node by node.
std::vector<OutputError> compare_with_host(const runtime::om::Contents& contents,
                                           const runtime::om::Specialisation& one, Feed& feed,
                                           const fs::path& golden,
                                           std::optional<double> threshold) {
  const onnx::OnnxFile file(golden, runs_without_rule);
  InputShapes shapes;
  for (const Port& port : one.inputs) shapes[port.name] = port.shape;
  regions::SplitOptions options = open_inputs(file, shapes, {}, {});
  options.use_kernels = false;
  const regions::SplitModel model = regions::split_model(file.definition(), options);
  const auto same = [](const Port& a, const Port& b) {
    return a.name == b.name && a.dtype == b.dtype;
  };
  if (!std::ranges::equal(model.inputs, one.inputs, same) ||
      !std::ranges::equal(model.outputs, one.outputs, same))
    refuse_golden(golden, contents);
  std::vector<runtime::GrowingValue> inputs;
  for (host::Value& value : borrow_arrays(feed.inputs)) inputs.push_back({std::move(value)});
  const std::vector expected =
      runtime::Interpreter(model.program, {}, {})
          .run(std::move(inputs), graph::Dims(model.program.symbols.size()), false);
  std::vector<OutputError> errors;
  for (const host::Value& actual : borrow_arrays(feed.outputs)) {
    OutputError& error = errors.emplace_back(error_between(actual, expected[errors.size()].value));
    error.threshold = threshold.value_or(error.threshold);
  }
  return errors;
}

}  // namespace

std::vector<OutputError> compare_with_golden(const runtime::Session& session, Feed& feed,
                                             const fs::path& golden,
                                             std::optional<double> threshold) {
  const runtime::om::Contents& contents = session.contents();
  run_feed(session, feed);
  const runtime::om::Specialisation& ports = contents.specialisations[feed.specialisation];
  const runtime::om::Specialisation one{ports_with(ports.inputs, feed.inputs),
                                        ports_with(ports.outputs, feed.outputs)};
  graph::Model model;
  try {
    model = golden_model(golden, contents, one.inputs);
  } catch (const onnx::NeedsHost&) {
    return compare_with_host(contents, one, feed, golden, threshold);
  }
  const auto inputs = golden_inputs(model, one, feed);
  if (!inputs) refuse_golden(golden, contents);
  const std::vector<graph::Expected> expected = graph::reference(model.graph, *inputs);
  const std::vector<bool> quantized = outputs_after_quantizers(model.graph);
  std::vector<OutputError> errors;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const graph::TensorType& type = model.graph.type(model.graph.outputs[i]);
    const char* actual = feed.outputs[i].data.data();
    double error = graph::relative_error(type, actual, expected[i]);
    if (quantized[i] && !is_float(type.dtype) && error > 0)
      error = relative_distance(graph::to_doubles(type, {actual, false}), expected[i].values);
    errors.push_back({error, threshold.value_or(std::max(kLeastThreshold, expected[i].tolerance))});
    for (const double value : expected[i].values) {
      if (std::isfinite(value)) errors.back().squared_norm += value * value;
    }
  }
  if (!threshold) allow_for_quantization(model.graph, *inputs, expected, errors);
  return errors;
}

OutputError error_over_runs(std::span<const OutputError> runs,
                            const runtime::om::ReducedPrecision& precision) {
  // Other samples may err somewhat more than those that the conversion held out.
  constexpr double kMargin = 1.5;
  // Each product in bfloat16 errs by about 0.002, and the errors of successive layers add up.
  constexpr double kBFloat16Threshold = 0.03;
  OutputError all;
  double squared_distance = 0;
  for (const OutputError& run : runs) {
    // Where the reference is zero, the run's error is already a distance.
    squared_distance +=
        run.relative_error * run.relative_error * (run.squared_norm > 0 ? run.squared_norm : 1);
    all.squared_norm += run.squared_norm;
    all.threshold = std::max(all.threshold, run.threshold);
    all.allows_for_quantization |= run.allows_for_quantization;
  }
  all.relative_error = std::sqrt(squared_distance / (all.squared_norm > 0 ? all.squared_norm : 1));
  all.threshold += precision.max_error ? kMargin * *precision.max_error : kBFloat16Threshold;
  return all;
}

}  // namespace aoe::converter
