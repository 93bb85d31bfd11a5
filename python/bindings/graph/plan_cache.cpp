#include "python/bindings/graph/plan_cache.h"

#include <algorithm>
#include <iterator>

#include "compiler/plan/bank_location.h"

namespace aoe::python {

const bank::Snapshot& PlanCache::snapshot(const support::Environment& environment,
                                          std::vector<std::string>& warnings) {
  if (!snapshot_) snapshot_ = plan::read_bank(environment, target::host_chip(), warnings);
  return *snapshot_;
}

bool PlanCache::has(const std::string& key) const {
  return std::ranges::find(entries_, key, &plan::PlannedKernel::key) != entries_.end();
}

runtime::Program PlanCache::load(const plan::Plan& plan, const compiler::Target& target,
                                 const toolchain::KernelCache& cache,
                                 const toolchain::Compiler& compiler) {
  plan::Plan missing;
  std::ranges::copy_if(plan.entries, std::back_inserter(missing.entries),
                       [&](const plan::PlannedKernel& entry) { return !has(entry.key); });
  runtime::Program loaded = plan::load(missing, target, cache, compiler);
  std::ranges::move(loaded.kernels, std::back_inserter(kernels_));
  std::ranges::move(missing.entries, std::back_inserter(entries_));

  runtime::Program program = plan.program;
  for (const plan::PlannedKernel& entry : plan.entries) {
    const auto known = std::ranges::find(entries_, entry.key, &plan::PlannedKernel::key);
    program.kernels.push_back(kernels_[known - entries_.begin()]);
  }
  return program;
}

}  // namespace aoe::python
