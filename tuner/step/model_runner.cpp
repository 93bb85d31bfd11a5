#include "tuner/step/model_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <stdexcept>
#include <utility>

#include "compiler/plan/banked_choices.h"
#include "runtime/device/device_program.h"
#include "runtime/executable.h"
#include "runtime/profile.h"
#include "target/memory.h"

namespace aoe::tuner {
namespace {

/// The values keep a network's activations finite, which Winograd needs to run at its usual speed.
void fill(const graph::TensorType& type, char* data) {
  // Zero is in range for any index.
  std::fill_n(data, type.span_bytes(), 0);
  if (type.dtype != graph::DType::Float32 || type.elements() == 0) return;
  // A vector may hold variances, so it is positive.
  std::uniform_real_distribution<float> draw(0.5, 1.5);
  if (std::ranges::count_if(type.shape, [](std::int64_t size) { return size > 1; }) > 1) {
    const auto fan_in = static_cast<float>(type.elements()) / static_cast<float>(type.shape[0]);
    draw = std::uniform_real_distribution(-std::sqrt(3 / fan_in), std::sqrt(3 / fan_in));
  }
  constexpr std::int64_t kPeriod = 8191;
  std::minstd_rand random;
  auto* const values = reinterpret_cast<float*>(data);
  for (std::int64_t i = 0, count = type.span(); i < count; ++i)
    values[i] = i < kPeriod ? draw(random) : values[i - kPeriod];
}

}  // namespace

graph::Choices choices_of(const ModelParts& parts) {
  graph::Choices all;
  for (const ModelPart& part : parts) {
    if (part.key) all.insert(part.optimized.choices.begin(), part.optimized.choices.end());
  }
  return all;
}

std::vector<plan::PlannedKernel> kernels_of(const Plans& plans) {
  std::vector<plan::PlannedKernel> kernels;
  std::map<std::string, std::size_t> positions;
  for (const plan::Plan& plan : plans) {
    for (const plan::PlannedKernel& entry : plan.entries) {
      if (entry.calls == 0) continue;
      const auto [position, added] = positions.try_emplace(entry.key, kernels.size());
      if (added) {
        kernels.push_back(entry);
      } else {
        kernels[position->second].calls += entry.calls;
      }
    }
  }
  return kernels;
}

void record_choices(const ModelParts& parts, bank::Record record, const bank::Snapshot& snapshot,
                    bank::Batch& batch) {
  record.op = "graph";
  record.generator_version = compiler::kGeneratorVersion;
  std::set<std::string> keys;
  for (const ModelPart& part : parts) {
    if (!part.key || part.optimized.choices.empty() || !keys.insert(part.key->text()).second)
      continue;
    record.key = *part.key;
    record.tiling = plan::format_choices(part.optimized.choices);
    record.description = fmt::format("the plan of {} heavy operators", part.key->sizes.front());
    std::vector<std::string> replaced;
    for (const bank::Match& match : snapshot.exact(record.key, {""})) {
      if (!match.builtin) replaced.push_back(match.record.id);
    }
    batch.add(record, std::move(replaced));
  }
}

double time_s(const WholeModel::Run& run) {
  const double start_s = support::now_s();
  run();
  return support::now_s() - start_s;
}

std::map<std::string, double> time_kernels_s(const WholeModel::Run& run) {
  runtime::Profile profile;
  run();
  std::map<std::string, double> seconds;
  for (const runtime::Profile::Event& event : profile.events)
    seconds[event.note.description] += event.end_s - event.start_s;
  return seconds;
}

ModelRunner::ModelRunner(const WholeModel& model, compiler::Target target, runtime::Pool pool,
                         const support::Environment& environment, const support::Deadline& deadline)
    : model_(model),
      target_(std::move(target)),
      threading_{pool, target_.threads},
      compiler_(environment, target_.chip),
      cache_(environment, target_.chip),
      weights_(runtime::DeviceWeights::open(target_.chip)),
      deadline_(deadline) {}

ModelRunner::~ModelRunner() = default;

void ModelRunner::check_deadline() const {
  if (deadline_.passed()) throw std::runtime_error("there was no time to run the model.");
}

ModelPart ModelRunner::optimize(const graph::Graph& graph, graph::OptimizeOptions options) const {
  std::optional<support::Key> key = plan::graph_key(graph, options, target_.threads);
  if (!key) options.choices.clear();
  return {plan::optimize_until(graph, options, deadline_), std::move(options), std::move(key)};
}

ModelParts ModelRunner::cut(const bank::Snapshot& snapshot) const {
  return model_.cut([&](const graph::Graph& graph, graph::OptimizeOptions options) {
    return optimize(
        graph, plan::with_banked_choices(graph, std::move(options), snapshot, target_.threads));
  });
}

ModelParts ModelRunner::cut_with(const graph::Choices& choices, int least_level) const {
  return model_.cut([&](const graph::Graph& graph, graph::OptimizeOptions options) {
    options.choices = choices;
    options.level = std::max(options.level, least_level);
    return optimize(graph, std::move(options));
  });
}

Plans ModelRunner::plan(const ModelParts& parts, const bank::Snapshot& snapshot,
                        std::vector<plan::PlannedKernel> known) const {
  std::set<std::string> keys;
  for (const plan::PlannedKernel& entry : known) keys.insert(entry.key);
  Plans plans;
  for (const ModelPart& part : parts) {
    plans.push_back(
        plan::make_plan(part.optimized, part.options, snapshot, target_, known, deadline_));
    for (const plan::PlannedKernel& entry : plans.back().entries) {
      if (entry.calls > 0 && keys.insert(entry.key).second) known.push_back(entry);
    }
  }
  return plans;
}

WholeModel::Run ModelRunner::build(const ModelParts& parts, const Plans& plans) {
  std::vector<runtime::Program> programs;
  for (const plan::Plan& plan : plans) {
    runtime::Program& program =
        programs.emplace_back(plan::load(plan, target_, cache_, compiler_, deadline_));
    // For `time_kernels_s`.
    program.notes.clear();
    for (const runtime::Step& step : program.steps)
      program.notes.push_back({.description = plan.entries[step.kernel].key});
  }
  if (model_.assemble) return model_.assemble(plans, std::move(programs), target_);
  std::vector<WholeModel::Run> runs;
  for (std::size_t i = 0; i < parts.size(); ++i)
    runs.push_back(on_made_up_data(i, parts[i], std::move(programs[i])));
  return [runs = std::move(runs)] {
    for (const WholeModel::Run& run : runs) run();
  };
}

WholeModel::Run ModelRunner::on_made_up_data(std::size_t index, const ModelPart& part,
                                             runtime::Program program) {
  const graph::Graph& graph = part.optimized.graph;
  const auto& weights = part.options.weights;
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  auto constant = program.constants.begin();
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto& [type, role] = graph.values[graph.inputs[i]];
    if (role == graph::Role::Tensor) inputs.push_back(made_up(index, i, type).get());
    if (role != graph::Role::Constant) continue;
    (constant++)->data = i < weights.size() && weights[i] ? weights[i] : made_up(index, i, type);
  }
  for (const graph::ValueId id : graph.outputs)
    outputs.push_back(made_up(index, graph.inputs.size() + outputs.size(), graph.type(id)).get());

  // These inputs may put an index out of range. That hardly changes the time, so it is ignored.
  if (weights_) {
    const std::shared_ptr<const runtime::Executable> built =
        runtime::make_executable(std::move(program), threading_, weights_.get());
    return [=] { static_cast<void>(built->run(inputs, outputs)); };
  }
  runtime::prepare(program, threading_);
  return [inputs, outputs, program = std::move(program), scalars = part.scalars,
          threading = threading_] {
    static_cast<void>(runtime::run(program, inputs, outputs, scalars, threading));
  };
}

std::shared_ptr<char> ModelRunner::made_up(std::size_t part, std::size_t position,
                                           const graph::TensorType& type) {
  std::shared_ptr<char>& buffer = buffers_[{part, position, type.span_bytes()}];
  if (buffer) return buffer;
  buffer_bytes_ += type.span_bytes();
  if (buffer_bytes_ > target::usable_memory() / 3)
    throw std::runtime_error("this machine has too little memory for its tensors.");
  const auto memory = std::make_shared<runtime::Memory>(type.span_bytes() + 1);
  fill(type, memory->data());
  return buffer = {memory, memory->data()};
}

}  // namespace aoe::tuner
