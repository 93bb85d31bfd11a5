// The tuner's side of the race against PyTorch. `python/aoe/_race.py` gives the protocol.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/toolchain/process.h"
#include "subgraph_dump/workload.h"
#include "target/chip.h"

namespace aoe::tuner {

struct RaceResult {
  struct Entrant {
    double us = 0;
    bool wins = false;  ///< Beyond the noise.
    std::string error;  ///< Why it was not timed.
  };
  std::string release;
  double framework_us = 0;
  std::vector<Entrant> entrants;
  bool busy = false;  ///< Other programs had the cores for enough of it to sway the medians.
  /// Why there was no race. Empty if there was.
  std::string error;
};

class Racer {
 public:
  /// Starts the worker, which takes seconds to load PyTorch. An empty `python` is none.
  Racer(std::filesystem::path python, const target::Chip& chip, int threads);

  /// Waits for the worker to be ready. False if it is not yet, or never will be.
  bool ready(const toolchain::Deadline& deadline);
  /// Why it never will be. Empty while it may.
  [[nodiscard]] const std::string& unusable() const { return unusable_; }

  /// The worker must be ready. If PyTorch crashes or hangs, it is started again.
  RaceResult race(const dump::Task& task, const std::vector<std::filesystem::path>& libraries,
                  double seconds, const toolchain::Deadline& deadline);

 private:
  void start();

  std::filesystem::path python_;
  std::optional<int> gpu_;
  int threads_;
  std::optional<toolchain::Process> worker_;
  bool greeted_ = false;
  std::int64_t largest_bytes_ = 0;
  std::string unusable_;
};

}  // namespace aoe::tuner
