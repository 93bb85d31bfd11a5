// Caches the bank and the loaded kernels for the plans of one compiled graph, so that planning a
// new shape repeats no work.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/plan/plan.h"

namespace aoe::python {

/// Not thread-safe.
class PlanCache {
 public:
  /// The bank. Only the first call reads it, and may add to `warnings`.
  const bank::Snapshot& snapshot(const support::Environment& environment,
                                 std::vector<std::string>& warnings);
  void forget_bank() { snapshot_.reset(); }

  /// The entries whose kernels are loaded.
  [[nodiscard]] std::span<const plan::PlannedKernel> entries() const { return entries_; }
  [[nodiscard]] bool has(const std::string& key) const;
  /// Like `plan::load`, and keeps the kernels.
  runtime::Program load(const plan::Plan& plan, const compiler::Target& target,
                        const toolchain::KernelCache& cache, const toolchain::Compiler& compiler);

 private:
  std::optional<bank::Snapshot> snapshot_;
  std::vector<plan::PlannedKernel> entries_;
  std::vector<runtime::Kernel> kernels_;  ///< For each entry.
};

}  // namespace aoe::python
