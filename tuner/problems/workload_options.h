// What the user asks of a run that tunes a dump or a model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "compiler/toolchain/process.h"
#include "runtime/threads.h"
#include "target/chip.h"
#include "tuner/cluster/shard.h"
#include "tuner/options.h"
#include "tuner/problems/op_filter.h"
#include "tuner/step/whole_model.h"

namespace aoe::tuner {

struct WorkloadOptions : LoopOptions {
  target::Chip chip = target::host_chip();  ///< The CPU, or one of this machine's devices.
  std::optional<int> threads;
  runtime::Pool pool = runtime::Pool::OpenMp;  ///< The thread pool that will run the kernels.
  std::optional<std::int64_t> max_device_bytes;
  std::optional<OpFilter> filter;
  std::optional<Shard> shard;
  /// Give a share of the budget to the subgraphs that converting the dump's model will need.
  bool include_inference = false;
  bool report_sources = false;  ///< Put the winners' source in the report.
  /// The models that the workload's subgraphs are from, to be timed as a whole. Empty for a dump.
  std::vector<WholeModel> models;
  bool choices_changed = false;  ///< By `search_graphs`, so an earlier run's times are out of date.

  toolchain::Command worker;     ///< A program that calls `serve_measurements`.
  std::filesystem::path python;  ///< For the race. Empty if there is none.
};

}  // namespace aoe::tuner
