// From flags as they were typed to the values that they mean.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/plan/graph_kernel_flags.h"
#include "support/environment.h"
#include "tools/cli/tune_command.h"
#include "tuner/problems/workload_options.h"

namespace aoe::cli {

struct TuneRequest {
  std::filesystem::path input;  ///< The dump, or the file of a model, operators or a problem.
  plan::GraphKernelFlags graph_flags;
  bool search_graphs = false;  ///< `--job_type 1`
  std::optional<aten::Mode> consumer;
  bool for_inference = false;  ///< `--for inference`, of a dump.
  DeviceChoice device;
  tuner::WorkloadOptions options;  ///< Its chip is set later, as it may depend on the dump.
  std::optional<tuner::Level> log_level;
  bool progress_bar = true;
  std::vector<std::string> warnings;  ///< About flags that have no effect.
};

/// Throws `std::invalid_argument`, naming the flag and what it accepts.
TuneRequest interpret(const TuneFlags& flags, const support::Environment& environment);

/// For `--log`. Nothing means that no message is shown.
std::optional<tuner::Level> log_level_of(const TuneFlags::Flag& flag);

/// `--python`, or else the one beside `aoe`. Empty if there is none.
std::filesystem::path find_python(const TuneFlags& flags, const support::Environment& environment);

}  // namespace aoe::cli
