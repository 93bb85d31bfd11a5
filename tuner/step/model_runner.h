// Builds a whole model in the tuner's own process, and times it on made-up inputs.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/plan/plan.h"
#include "graph/model.h"
#include "runtime/executable.h"

namespace aoe::tuner {

/// Its functions throw like `plan::make_plan` and `plan::load`.
class ModelRunner {
 public:
  ModelRunner(const graph::Model& model, int level, compiler::Target target,
              const support::Environment& environment, const support::Deadline& deadline);
  ~ModelRunner();

  [[nodiscard]] graph::OptimizeOptions options(graph::Choices choices = {}) const;
  [[nodiscard]] plan::Plan plan(const bank::Snapshot& snapshot, graph::Choices choices = {},
                                std::span<const plan::PlannedKernel> known = {}) const;
  [[nodiscard]] std::unique_ptr<runtime::Executable> build(const plan::Plan& plan) const;
  /// One run.
  double time_s(const runtime::Executable& built);

  /// A program for the CPU whose kernels can be timed one by one.
  struct Stepwise {
    runtime::Program program;
    std::vector<std::string> keys;  ///< Of each kernel.
  };
  [[nodiscard]] Stepwise build_stepwise(const plan::Plan& plan) const;
  /// Runs all the kernels in order, so that each finds the caches as its neighbours leave them.
  /// Returns the time of each key's calls.
  std::map<std::string, double> time_kernels_s(Stepwise& built);

  /// Throws `std::runtime_error` once the deadline has passed.
  void check_deadline() const;
  [[nodiscard]] const toolchain::Compiler& compiler() const { return compiler_; }

 private:
  [[nodiscard]] runtime::Program load(const plan::Plan& plan) const;
  [[nodiscard]] runtime::Threading threading() const {
    return {runtime::Pool::Tbb, target_.threads};
  }

  const graph::Model& model_;
  int level_;
  compiler::Target target_;
  toolchain::Compiler compiler_;
  toolchain::KernelCache cache_;
  std::unique_ptr<runtime::DeviceWeights> weights_;
  support::Deadline deadline_;
  std::vector<std::vector<float>> buffers_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  runtime::Memory arena_;
};

}  // namespace aoe::tuner
