#include "tuner/problems/subgraph_problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "compiler/peak.h"
#include "compiler/plan/selection.h"
#include "graph/analysis/arithmetic.h"
#include "graph/analysis/cost.h"
#include "graph/key.h"
#include "target/memory.h"
#include "tuner/problems/failed_candidate.h"

namespace aoe::tuner {
namespace {

RunConditions conditions_of(const dump::Workload& workload, const WorkloadOptions& options,
                            int threads) {
  double step_bytes = 0;
  for (const dump::Task& task : workload.tasks) {
    step_bytes += task.calls * static_cast<double>(graph::buffer_bytes(task.subgraph));
  }
  return {{options.pool, threads},
          static_cast<std::int64_t>(std::min(step_bytes, 1e18)),
          workload.parameter_bytes,
          options.chip.gpu};
}

std::string why_too_large(std::int64_t bytes, const WorkloadOptions& options) {
  const double megabytes = static_cast<double>(bytes) / (1 << 20);
  if (options.max_device_bytes && bytes > *options.max_device_bytes) {
    return fmt::format("it needs {:.3f} MB, which is more than --max_device_memory", megabytes);
  }
  // Checking takes a second copy of the buffers, and the float64 reference twice their size again.
  if (bytes > target::usable_memory() / 6) {
    return fmt::format("this machine has too little memory to check its {:.0f} MB", megabytes);
  }
  return "";
}

/// GA for operators that are computed in tiles, and RL for the rest.
const char* strategy_for(const graph::Node* heavy) {
  const bool tiled = heavy != nullptr && graph::kind_of(*heavy) != graph::OpKind::Embedding &&
                     graph::kind_of(*heavy) != graph::OpKind::Indexing;
  return tiled ? "GA" : "RL";
}

}  // namespace

double estimate_s(const graph::Subgraph& subgraph, const compiler::Target& target) {
  const auto [flops_per_s, bytes_per_s] = compiler::typical_rates(target);
  return 1e-6 + graph::flops(subgraph) / flops_per_s +
         static_cast<double>(graph::buffer_bytes(subgraph)) / bytes_per_s;
}

SubgraphTools::SubgraphTools(const dump::Workload& workload, compiler::Target its_target,
                             const WorkloadOptions& its_options,
                             const support::Environment& environment, const Observer& its_observer)
    : target(std::move(its_target)),
      options(its_options),
      observer(its_observer),
      compiler(environment, target.chip),
      cache(environment, target.chip),
      runner(options.worker, conditions_of(workload, options, target.threads),
             options.max_device_bytes),
      failed_candidates(failed_candidates_folder(environment)) {}

void SubgraphTools::prepare(const support::Deadline& deadline) {
  compiler.check();
  const std::string source = compiler::peak_kernel(target).body;
  peak_library = compiler.build({&source, 1}, scratch.path(), deadline).front().library;
}

void SubgraphTools::measure_peak(const support::Deadline& deadline) {
  if (peak_library.empty()) return;
  if (const Measurement timed = runner.time_peak(peak_library, deadline); timed.ok()) {
    peak_flops_per_s = std::max(peak_flops_per_s, compiler::peak_flops(target) / timed.seconds);
  }
}

SubgraphProblem::SubgraphProblem(const dump::Task& task, SubgraphTools& tools)
    : subgraph_(&task.subgraph),
      tools_(&tools),
      info_{.key = graph::make_key(task.subgraph, tools.target.threads),
            .version = compiler::kGeneratorVersion,
            .op = graph::op_name(task.subgraph),
            .description = graph::describe(task.subgraph),
            .dtype = graph::arithmetic_dtype(task.subgraph),
            .calls = task.calls,
            .importance = task.importance,
            .flops = graph::flops(task.subgraph),
            .bytes = graph::buffer_bytes(task.subgraph),
            .estimate_s = estimate_s(task.subgraph, tools.target),
            .heavy = graph::heavy_node(task.subgraph) != nullptr,
            .strategy = strategy_for(graph::heavy_node(task.subgraph))} {
  info_.accuracy_classes = plan::allowed_accuracy_classes(tools.target, info_.key);
  info_.unmeasurable = why_too_large(info_.bytes, tools.options);
  info_.origin = task.origin;
}

const compiler::KernelGenerator& SubgraphProblem::generator() const {
  if (!generator_) generator_.emplace(*subgraph_, tools_->target);
  return *generator_;
}

const search::Space& SubgraphProblem::space() { return generator().space(); }

compiler::Source SubgraphProblem::source_of(const search::Tiling& tiling) const {
  return generator().generate(tiling);
}

Candidate SubgraphProblem::generate(const search::Tiling& tiling) {
  compiler::Source source = source_of(tiling);
  return {std::move(source.body), plan::name_of(source.properties.accuracy),
          source.properties.tolerance};
}

std::vector<toolchain::Build> SubgraphProblem::build(std::span<const std::string> sources,
                                                     const Deadline& deadline) {
  return tools_->batches.build(sources, deadline);
}

bool SubgraphProblem::builds_for(const Problem& other) const {
  const auto* sibling = dynamic_cast<const SubgraphProblem*>(&other);
  return sibling != nullptr && sibling->tools_ == tools_;
}

void SubgraphProblem::prefetch(const Deadline& deadline) {
  tools_->runner.prefetch(*subgraph_, deadline);
}

void SubgraphProblem::begin_setup(Purpose purpose, const Deadline& deadline) {
  tools_->runner.select(*subgraph_, purpose, deadline);
}

Measurement SubgraphProblem::finish_setup(const Deadline& deadline) {
  return tools_->runner.ready(deadline);
}

Measurement SubgraphProblem::trial(const Candidate& candidate, double best_s,
                                   const Deadline& deadline) {
  return tools_->runner.trial(candidate.artifact, best_s, deadline, candidate.tolerance);
}

Measurement SubgraphProblem::compare(std::span<const Candidate* const> candidates,
                                     const Rounds& rounds, const Deadline& deadline) {
  std::vector<std::filesystem::path> libraries;
  for (const Candidate* candidate : candidates) libraries.push_back(candidate->artifact);
  return tools_->runner.compare(libraries, rounds, deadline);
}

// If the default uses Winograd, also try the direct default. With AOE_WINOGRAD=False, the bank's
// direct record is then never slower than that default.
std::vector<search::Tiling> SubgraphProblem::other_defaults() {
  const compiler::AccuracyClass accuracy =
      generator().properties(space().default_tiling()).accuracy;
  if (accuracy == compiler::AccuracyClass::Direct) return {};
  compiler::Target without_winograd = tools_->target;
  without_winograd.winograd = false;
  const search::Space direct = compiler::KernelGenerator(*subgraph_, without_winograd).space();
  const auto tiling =
      search::parse_tiling(space(), search::format_tiling(direct, direct.default_tiling()));
  if (!tiling) return {};
  return {*tiling};
}

double SubgraphProblem::roofline_s(double best_s, const Deadline& deadline) {
  // A disturbed measurement would end the search too early. So a bound that is near enough to the
  // best time to end it is measured again.
  const double near_s = 0.9 * best_s;
  if (!memory_s_ || *memory_s_ > near_s) {
    if (const Measurement timed = tools_->runner.time_memory(deadline); timed.ok()) {
      memory_s_ = std::min(timed.seconds, memory_s_.value_or(timed.seconds));
    }
  }
  const double work = info_.flops * generator().least_work_share();
  const double& peak = tools_->peak_flops_per_s;
  if (peak == 0 || work / peak > near_s) tools_->measure_peak(deadline);
  return std::max(memory_s_.value_or(0), peak > 0 ? work / peak : 0);
}

void SubgraphProblem::cache(const Candidate& candidate) {
  if (!cached_.insert(candidate.artifact).second) return;
  const std::error_code error =
      tools_->cache.publish(source_of(candidate.tiling()).body, candidate.artifact,
                            !tools_->target.chip.gpu && tools_->compiler.is_plain_gcc());
  if (!error || std::exchange(tools_->warned_about_cache, true)) return;
  tools_->observer.log(Level::Warning,
                       fmt::format("the kernel cache {} cannot be written ({}), so kernels will "
                                   "be compiled again. Set XDG_CACHE_HOME to move it.",
                                   tools_->cache.folder().string(), error.message()));
}

std::filesystem::path SubgraphProblem::save_failed(const Candidate& candidate,
                                                   const std::string& failure) {
  const compiler::Target& target = tools_->target;
  return save_failed_candidate(
      tools_->failed_candidates,
      {.subgraph = *subgraph_,
       .tiling = search::format_tiling(space(), candidate.tiling()),
       .source = source_of(candidate.tiling()).text(),
       .soc_version = target.chip.soc_version,
       .threading = {tools_->options.pool, target.threads},
       .compiler = compiler(),
       .compiler_log = fmt::format("$ {} -o kernel.so kernel.c\n{}\n",
                                   tools_->compiler.command_line(), candidate.build_log),
       .failure = failure,
       .api = target.chip.api(),
       .tolerance = candidate.tolerance});
}

}  // namespace aoe::tuner
