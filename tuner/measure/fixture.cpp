#include "tuner/measure/fixture.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "graph/reference/array.h"
#include "support/deadline.h"

namespace aoe::tuner {
namespace {

constexpr std::uint64_t kInputSeed = 1;

/// The norm of a result that may be compared in float32, or 0. The squares of its errors must
/// neither overflow nor vanish there.
double norm_if_ordinary(const graph::TensorType& type, const graph::Expected& expected) {
  if (type.dtype != graph::DType::Float32 || type.span() != type.elements() ||
      expected.allowed_mismatches > 0) {
    return 0;
  }
  double squares = 0;
  for (const double value : expected.values) squares += value * value;
  const bool ordinary = squares < 1e30 && squares > 1e-16 * static_cast<double>(type.elements());
  return ordinary ? std::sqrt(squares) : 0;
}

/// ‖actual − expected‖. It is not finite if an element of `actual` is not.
double distance(const float* actual, std::span<const float> expected) {
  using Floats = float __attribute__((vector_size(16)));
  constexpr std::size_t kLanes = 4;
  constexpr std::size_t kBlock = 64;
  double squares = 0;
  std::size_t at = 0;
  for (; at + kBlock <= expected.size(); at += kBlock) {
    Floats sums{};
    for (std::size_t i = at; i < at + kBlock; i += kLanes) {
      Floats got{};
      Floats wanted{};
      std::memcpy(&got, actual + i, sizeof got);
      std::memcpy(&wanted, expected.data() + i, sizeof wanted);
      sums += (got - wanted) * (got - wanted);
    }
    squares += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  for (; at < expected.size(); ++at) squares += std::pow(double{actual[at]} - expected[at], 2);
  return std::sqrt(squares);
}

}  // namespace

Fixture::Fixture(graph::Subgraph subgraph) : subgraph_(std::move(subgraph)) {
  const double start_s = support::now_s();
  inputs_ = graph::sample_inputs(subgraph_, kInputSeed);
  cost_s_ = support::now_s() - start_s;
}

void Fixture::compute_reference() {
  if (!outputs_.empty()) return;
  const double start_s = support::now_s();
  std::vector<Output> outputs;
  for (graph::Expected& expected : graph::reference(subgraph_, inputs_)) {
    const graph::TensorType& type = subgraph_.type(subgraph_.outputs[outputs.size()]);
    Output& output = outputs.emplace_back(Output{std::move(expected)});
    output.norm = norm_if_ordinary(type, output.exact);
    if (output.norm == 0) continue;
    output.rounded.resize(output.exact.values.size());
    graph::exact::write({type.shape, std::exchange(output.exact.values, {})}, type,
                        output.rounded.data());
  }
  outputs_ = std::move(outputs);
  cost_s_ += support::now_s() - start_s;
}

std::optional<std::string> Fixture::fault_in(std::span<const void* const> outputs,
                                             double slack) const {
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const auto& [exact, rounded, norm] = outputs_[i];
    const double error =
        rounded.empty()
            ? graph::relative_error(subgraph_.type(subgraph_.outputs[i]), outputs[i], exact)
            : distance(static_cast<const float*>(outputs[i]), rounded) /
                  std::max(norm, exact.min_norm);
    const double allowed = exact.tolerance + slack;
    if (!(error <= allowed)) {
      return fmt::format("output {} is off by {:.2g}, and {:.2g} is allowed", i, error, allowed);
    }
  }
  return std::nullopt;
}

std::int64_t Fixture::bytes() const {
  std::size_t total = 1;
  for (const auto& buffer : inputs_.buffers) total += buffer.size();
  for (const Output& output : outputs_) {
    total += (output.exact.values.size() + output.exact.integers.size()) * sizeof(double) +
             output.rounded.size() * sizeof(float);
  }
  return static_cast<std::int64_t>(total);
}

}  // namespace aoe::tuner
