// The problem of tuning one subgraph's generated kernel, on the CPU or on a device.
#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "compiler/generator.h"
#include "compiler/toolchain/batch_compiler.h"
#include "compiler/toolchain/kernel_cache.h"
#include "compiler/toolchain/scratch_folder.h"
#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/measure/runner.h"
#include "tuner/problem.h"
#include "tuner/problems/workload_options.h"

namespace aoe::tuner {

/// A guess at a call's time, from its arithmetic and its bytes. It is never reported.
double estimate_s(const graph::Subgraph& subgraph, const compiler::Target& target);

/// What the subgraphs of one run share.
struct SubgraphTools {
  SubgraphTools(const dump::Workload& workload, compiler::Target its_target,
                const WorkloadOptions& its_options, const support::Environment& environment,
                const Observer& its_observer);

  /// Checks the compiler, and builds the kernel that measures the chip's peak rate.
  void prepare(const support::Deadline& deadline);
  /// Measures the peak rate, and keeps the highest so far.
  void measure_peak(const support::Deadline& deadline);

  compiler::Target target;
  const WorkloadOptions& options;
  const Observer& observer;
  toolchain::Compiler compiler;
  toolchain::KernelCache cache;
  // The folder is declared before the runner, so that the worker has ended when it is removed.
  toolchain::ScratchFolder scratch;
  toolchain::BatchCompiler batches{compiler, scratch.path()};
  Runner runner;
  std::filesystem::path failed_candidates;
  std::filesystem::path peak_library;
  double peak_flops_per_s = 0;  ///< 0 until it is measured.
  bool warned_about_cache = false;
};

class SubgraphProblem final : public Problem {
 public:
  SubgraphProblem(const dump::Task& task, SubgraphTools& tools);

  [[nodiscard]] const graph::Subgraph& subgraph() const { return *subgraph_; }
  [[nodiscard]] compiler::Source source_of(const search::Tiling& tiling) const;

  [[nodiscard]] const ProblemInfo& info() const override { return info_; }
  const search::Space& space() override;
  Candidate generate(const search::Tiling& tiling) override;
  std::vector<toolchain::Build> build(std::span<const std::string> sources,
                                      const Deadline& deadline) override;
  [[nodiscard]] std::string compiler() const override { return tools_->compiler.identity(); }
  Measurement trial(const Candidate& candidate, double best_s, const Deadline& deadline) override;
  Measurement compare(std::span<const Candidate* const> candidates, const Rounds& rounds,
                      const Deadline& deadline) override;

  [[nodiscard]] bool builds_for(const Problem& other) const override;
  void prefetch(const Deadline& deadline) override;
  void begin_setup(Purpose purpose, const Deadline& deadline) override;
  Measurement finish_setup(const Deadline& deadline) override;
  std::vector<search::Tiling> other_defaults() override;
  double roofline_s(double best_s, const Deadline& deadline) override;
  void cache(const Candidate& candidate) override;
  std::filesystem::path save_failed(const Candidate& candidate,
                                    const std::string& failure) override;

 private:
  /// Made on first use, because many problems of a run never get a turn.
  [[nodiscard]] const compiler::KernelGenerator& generator() const;

  const graph::Subgraph* subgraph_;
  SubgraphTools* tools_;
  ProblemInfo info_;
  mutable std::optional<compiler::KernelGenerator> generator_;
  std::optional<double> memory_s_;  ///< The least time measured for only moving its data.
  std::set<std::filesystem::path> cached_;
};

}  // namespace aoe::tuner
