// What the plans of one compiled graph share, so that planning a new shape reads no bank, and
// chooses, generates and loads no kernel a second time.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/plan/plan.h"

namespace aoe::python {

/// For one thread at a time.
class Stock {
 public:
  /// As it was when first asked for, which is when `warnings` is set.
  const bank::Snapshot& snapshot(const support::Environment& environment,
                                 std::vector<std::string>& warnings);
  void forget_bank() { snapshot_.reset(); }

  /// Those whose kernels are loaded.
  [[nodiscard]] std::span<const plan::PlannedKernel> entries() const { return entries_; }
  [[nodiscard]] bool has(const std::string& key) const;
  /// Like `plan::load`, and keeps the kernels.
  runtime::Program load(const plan::Plan& plan, const kernels::Target& target,
                        const toolchain::KernelCache& cache, const toolchain::Compiler& compiler);

 private:
  std::optional<bank::Snapshot> snapshot_;
  std::vector<plan::PlannedKernel> entries_;
  std::vector<runtime::Kernel> kernels_;  ///< For each entry.
};

}  // namespace aoe::python
