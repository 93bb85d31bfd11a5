#include "tuner/step/model_runner.h"

#include <algorithm>
#include <random>
#include <stdexcept>
#include <utility>

#include "runtime/device/device_program.h"

namespace aoe::tuner {

ModelRunner::ModelRunner(const graph::Model& model, int level, compiler::Target target,
                         const support::Environment& environment, const support::Deadline& deadline)
    : model_(model),
      level_(level),
      target_(std::move(target)),
      compiler_(environment, target_.chip),
      cache_(environment, target_.chip),
      weights_(runtime::DeviceWeights::open(target_.chip)),
      deadline_(deadline) {
  const graph::Graph& graph = model.graph;
  std::minstd_rand random;
  const auto make_buffer = [&](graph::ValueId id) {
    const graph::TensorType& type = graph.type(id);
    // Zero is in range for any index.
    std::vector<float>& buffer = buffers_.emplace_back(type.span_bytes() / 4 + 1);
    if (type.dtype == graph::DType::Float32) {
      std::ranges::generate(buffer,
                            [&] { return std::uniform_real_distribution<float>()(random); });
    }
    return buffer.data();
  };
  for (const graph::ValueId id : graph.inputs) {
    if (graph.values[id].role == graph::Role::Tensor) inputs_.push_back(make_buffer(id));
  }
  for (const graph::ValueId id : graph.outputs) outputs_.push_back(make_buffer(id));
}

ModelRunner::~ModelRunner() = default;

void ModelRunner::check_deadline() const {
  if (deadline_.passed()) throw std::runtime_error("there was no time to run the model.");
}

graph::OptimizeOptions ModelRunner::options(graph::Choices choices) const {
  return {.level = level_, .choices = std::move(choices), .weights = model_.weights};
}

plan::Plan ModelRunner::plan(const bank::Snapshot& snapshot, graph::Choices choices,
                             std::span<const plan::PlannedKernel> known) const {
  return plan::make_plan(model_.graph, options(std::move(choices)), snapshot, target_, known,
                         deadline_);
}

runtime::Program ModelRunner::load(const plan::Plan& plan) const {
  runtime::Program program = plan::load(plan, target_, cache_, compiler_, deadline_);
  std::size_t given = 0;
  for (std::size_t i = 0; i < model_.weights.size(); ++i) {
    if (model_.graph.values[model_.graph.inputs[i]].role == graph::Role::Constant)
      program.constants[given++].data = model_.weights[i];
  }
  return program;
}

std::unique_ptr<runtime::Executable> ModelRunner::build(const plan::Plan& plan) const {
  return runtime::make_executable(load(plan), threading(), weights_.get());
}

double ModelRunner::time_s(const runtime::Executable& built) {
  const double start_s = support::now_s();
  // These inputs may put an index out of range. That hardly changes the time, so it is ignored.
  static_cast<void>(built.run(inputs_, outputs_));
  return support::now_s() - start_s;
}

ModelRunner::Stepwise ModelRunner::build_stepwise(const plan::Plan& plan) const {
  Stepwise built{load(plan)};
  runtime::prepare(built.program, threading());
  // The runtime's arena lasts only for one run, so ours becomes a further input.
  for (runtime::Step& step : built.program.steps) {
    step.alongside = false;
    for (runtime::Place& place : step.buffers) {
      if (place.space != runtime::Place::Arena) continue;
      place.space = runtime::Place::Input;
      place.index = inputs_.size();
    }
  }
  for (const plan::PlannedKernel& entry : plan.entries) built.keys.push_back(entry.key);
  return built;
}

std::map<std::string, double> ModelRunner::time_kernels_s(Stepwise& built) {
  if (arena_.bytes() < built.program.arena_bytes)
    arena_ = runtime::Memory(built.program.arena_bytes);
  std::vector<void*> inputs = inputs_;
  inputs.push_back(arena_.data());
  std::vector<double> seconds(built.keys.size());
  for (const runtime::Step& step : built.program.steps) {
    const double start_s = support::now_s();
    static_cast<void>(
        runtime::run_steps(built.program, {&step, 1}, 0, inputs, outputs_, {}, threading()));
    seconds[step.kernel] += support::now_s() - start_s;
  }
  std::map<std::string, double> by_key;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    if (seconds[i] > 0) by_key[built.keys[i]] = seconds[i];
  }
  return by_key;
}

}  // namespace aoe::tuner
