// What the user asks of a tuning run, and how the run talks back.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "compiler/toolchain/process.h"
#include "runtime/threads.h"
#include "target/chip.h"
#include "tuner/op_filter.h"
#include "tuner/shard.h"

namespace aoe::tuner {

enum class TuneMode : std::uint8_t {
  Both,  ///< GA for subgraphs with a contraction or window, and RL for the rest.
  GA,
  RL,
  NoTune,  ///< Time the defaults, and leave the bank alone.
};

/// Set from a signal handler.
struct Interruption {
  std::atomic<bool> stop{false};     ///< End the search, and take a moment to keep what it found.
  std::atomic<bool> abandon{false};  ///< Do not take that moment.
};

struct Options {
  TuneMode mode = TuneMode::Both;
  /// Without it, the run goes on until gains stop, and for at most ten minutes.
  std::optional<double> time_budget_s;
  double started_s = toolchain::now_s();  ///< When the budget began to run.
  std::optional<std::int64_t> max_trials;
  std::uint64_t seed = 0;
  target::Chip chip = target::host_chip();  ///< The CPU, or a device that is at hand.
  std::optional<int> threads;
  /// The pool that will run the kernels.
  runtime::Pool pool = runtime::Pool::OpenMp;
  std::optional<std::int64_t> max_device_bytes;
  std::optional<OpFilter> filter;
  std::optional<Shard> shard;
  /// Give a share of the budget to the subgraphs that converting the dump's model will need.
  bool include_inference = false;
  /// The run is such a share. It skips whatever has a record, and what it cuts short is left for
  /// the next run to resume.
  bool provisional = false;
  bool report_sources = false;  ///< Put the winners' source in the report.

  toolchain::Command worker;     ///< A program that calls `serve_measurements`.
  std::filesystem::path python;  ///< For the race. Empty if there is none.
  const Interruption* interruption = nullptr;
};

enum class Level : std::uint8_t { Debug, Info, Warning };

struct Progress {
  double elapsed_s = 0;
  double left_s = 0;        ///< At most.
  std::size_t reached = 0;  ///< Of `subgraphs`, those measured so far.
  std::size_t subgraphs = 0;
  std::int64_t trials = 0;
  std::string activity;
};

struct Observer {
  std::function<void(Level, const std::string&)> log = [](Level, const std::string&) {};
  std::function<void(const Progress&)> progress = [](const Progress&) {};
};

}  // namespace aoe::tuner
