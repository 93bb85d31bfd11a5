#include "converter/precision/runner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "graph/reference/constant_folding.h"
#include "target/cores.h"

namespace aoe::precision {

void check_time(const support::Deadline& deadline) {
  if (deadline.passed()) throw std::runtime_error("there was no time to choose the precision.");
}

Outputs allocate_outputs(std::span<const graph::TensorType> types) {
  Outputs outputs;
  for (const graph::TensorType& type : types) {
    outputs.emplace_back(type.elements() * graph::element_bytes(type.dtype));
  }
  return outputs;
}

std::vector<void*> addresses_of(const Sample& sample) {
  std::vector<void*> addresses;
  addresses.reserve(sample.inputs.size());
  for (const runtime::Array& input : sample.inputs) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): no kernel writes to an input.
    addresses.push_back(const_cast<char*>(input.data.data()));
  }
  return addresses;
}

std::vector<void*> addresses_of(Outputs& outputs) {
  std::vector<void*> addresses;
  addresses.reserve(outputs.size());
  for (std::vector<char>& output : outputs) addresses.push_back(output.data());
  return addresses;
}

void CompiledModel::run(const Sample& sample, Outputs& outputs) const {
  if (outputs.empty()) outputs = allocate_outputs(output_types);
  if (!runtime::run(program, addresses_of(sample), addresses_of(outputs), {}, threading)) {
    converter::refuse_sample(sample.file,
                             "an index is out of range for the table that it looks up");
  }
}

std::vector<Outputs> CompiledModel::run_all(std::span<const Sample> samples,
                                            const support::Deadline& deadline) const {
  std::vector<Outputs> all;
  for (const Sample& sample : samples) {
    check_time(deadline);
    run(sample, all.emplace_back());
  }
  return all;
}

ModelCompiler::ModelCompiler(compiler::Target target, int opt_level, bank::Location bank,
                             const support::Environment& environment)
    : target_(std::move(target)),
      opt_level_(opt_level),
      bank_(std::move(bank)),
      snapshot_(bank_),
      compiler_(environment, target_.chip),
      cache_(environment, target_.chip) {}

runtime::Program ModelCompiler::load(const graph::Model& model, const support::Deadline& deadline) {
  const plan::Plan plan =
      plan::make_plan(model.graph, {.level = opt_level_, .weights = model.weights}, snapshot_,
                      target_, planned_, deadline);
  for (const plan::PlannedKernel& entry : plan.entries) {
    if (planned_keys_.insert(entry.key).second) planned_.push_back(entry);
  }
  return plan::load(plan, target_, cache_, compiler_, deadline);
}

CompiledModel ModelCompiler::prepare(const graph::Model& model, runtime::Program program,
                                     std::span<const std::shared_ptr<const char>> weights) const {
  const graph::Graph& graph = model.graph;
  std::size_t given = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (graph.values[graph.inputs[i]].role == graph::Role::Constant) {
      program.constants[given++].data = weights[i];
    }
  }
  CompiledModel compiled{std::move(program),
                         {runtime::Pool::Tbb, std::min(target_.threads, target::usable_cores())}};
  runtime::prepare(compiled.program, compiled.threading);
  for (const graph::ValueId id : graph.outputs) compiled.output_types.push_back(graph.type(id));
  return compiled;
}

void ModelCompiler::reread_bank() {
  snapshot_ = bank::Snapshot(bank_);
  planned_.clear();
  planned_keys_.clear();
}

void ErrorMeter::add(std::span<const graph::TensorType> types, const Outputs& actual,
                     const Outputs& expected) {
  std::vector<Sums>& sums = samples_.emplace_back(types.size());
  for (std::size_t o = 0; o < types.size(); ++o) {
    if (!graph::is_float(types[o].dtype) || types[o].elements() == 0) continue;
    const std::vector<double> ours = graph::to_doubles(types[o], {actual[o].data()});
    const std::vector<double> theirs = graph::to_doubles(types[o], {expected[o].data()});
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const double difference = ours[i] - theirs[i];
      if (std::isfinite(difference)) {
        sums[o].squared_difference += difference * difference;
        sums[o].squared_norm += theirs[i] * theirs[i];
      } else if (ours[i] != theirs[i] && !(std::isnan(ours[i]) && std::isnan(theirs[i]))) {
        sums[o].squared_difference = std::numeric_limits<double>::infinity();
      }
    }
  }
}

double ErrorMeter::Sums::error() const {
  return squared_difference == 0 ? 0 : std::sqrt(squared_difference / squared_norm);
}

std::pair<ErrorMeter::Sums, std::size_t> ErrorMeter::worst() const {
  std::pair<Sums, std::size_t> found;
  for (std::size_t o = 0; !samples_.empty() && o < samples_.front().size(); ++o) {
    Sums total;
    for (const std::vector<Sums>& sample : samples_) {
      total.squared_difference += sample[o].squared_difference;
      total.squared_norm += sample[o].squared_norm;
    }
    if (total.error() > found.first.error()) found = {total, o};
  }
  return found;
}

double ErrorMeter::error() const { return worst().first.error(); }

double ErrorMeter::uncertainty() const {
  const auto [total, output] = worst();
  if (total.error() == 0 || !std::isfinite(total.error())) return 0;
  // The delta method for a ratio of two sums. Taking the square root halves its relative error.
  double variance = 0;
  for (const std::vector<Sums>& sample : samples_) {
    const double residual = sample[output].squared_difference / total.squared_difference -
                            sample[output].squared_norm / total.squared_norm;
    variance += residual * residual;
  }
  return std::sqrt(variance) / 2;
}

ErrorMeter measure_error(const CompiledModel& model, std::span<const Sample> samples,
                         std::span<const Outputs> expected, const support::Deadline& deadline) {
  ErrorMeter meter;
  Outputs outputs;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    check_time(deadline);
    model.run(samples[i], outputs);
    meter.add(model.output_types, outputs, expected[i]);
  }
  return meter;
}

}  // namespace aoe::precision
