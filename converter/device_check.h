// Checks a converted model's kernels on their device, because drivers' compilers have bugs.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "compiler/plan/plan.h"
#include "compiler/toolchain/scratch_folder.h"
#include "tuner/measure/runner.h"
#include "tuner/options.h"

namespace aoe::converter {

/// Kernels run in the measuring worker, so one that faults or hangs does not end the conversion.
class DeviceCheck {
 public:
  DeviceCheck(const compiler::Target& target, const toolchain::Compiler& compiler,
              const toolchain::KernelCache& cache, toolchain::Command worker,
              tuner::Observer observer);

  /// Compares each entry's image with the reference, unless the tuner has done so. One that is
  /// wrong gets another tiling that is right, and this then returns true: the program must be
  /// planned again. The device must be present. Throws `std::runtime_error`, with the cause, if no
  /// tiling is right or the deadline passes.
  bool replace_wrong_kernels(std::span<plan::PlannedKernel> entries, std::span<std::string> images,
                             const support::Deadline& deadline);

 private:
  struct Replacement {
    plan::PlannedKernel entry;
    std::string image;
  };

  /// It exists only during one call, so that no process or folder is left between calls.
  struct Worker {
    toolchain::ScratchFolder scratch;
    tuner::Runner runner;
    support::Deadline deadline;
  };

  std::optional<Replacement> check(Worker& worker, const plan::PlannedKernel& entry,
                                   const std::string& image) const;
  Replacement find_replacement(Worker& worker, const plan::PlannedKernel& entry,
                               const std::string& fault) const;

  const compiler::Target& target_;
  const toolchain::Compiler& compiler_;
  const toolchain::KernelCache& cache_;
  toolchain::Command command_;
  tuner::Observer observer_;
  /// By key.
  std::map<std::string, std::optional<Replacement>> checked_;
};

}  // namespace aoe::converter
