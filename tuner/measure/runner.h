// Checks and times a subgraph's kernels, by sending requests to the measuring worker (worker.h).
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/toolchain/process.h"
#include "graph/graph.h"
#include "tuner/measure/harness.h"
#include "tuner/problem.h"

namespace aoe::tuner {

/// The worker keeps this many bytes of other subgraphs' inputs and references.
inline constexpr std::int64_t kKeptReferenceBytes = 448 << 20;

/// The worker starts when first needed, and again after a kernel has crashed or hung it.
class Runner {
 public:
  using Deadline = support::Deadline;
  using Path = std::filesystem::path;

  /// `most_bytes` bounds a kernel's buffers and scratch together.
  Runner(toolchain::Command worker, RunConditions conditions,
         std::optional<std::int64_t> most_bytes);

  /// Has the worker compute the subgraph's reference in the background. The next `select` waits
  /// for all such work.
  void prefetch(const graph::Subgraph& subgraph, const Deadline& deadline);
  /// Selects the subgraph for the measurements that follow. It returns while the worker sets up its
  /// buffers and, for trials, computes its reference.
  void select(const graph::Subgraph& subgraph, Problem::Purpose purpose, const Deadline& deadline);
  /// Waits for that. The measurements below do so too.
  Measurement ready(const Deadline& deadline);

  /// See `Problem::trial`.
  Measurement trial(const Path& library, double best_s, const Deadline& deadline,
                    double tolerance = 0);
  /// See `Problem::compare`.
  Measurement compare(const std::vector<Path>& libraries, const Rounds& rounds,
                      const Deadline& deadline);
  /// The time that it takes only to read the subgraph's inputs and write its outputs.
  Measurement time_memory(const Deadline& deadline);
  /// The time of `compiler::peak_kernel`.
  Measurement time_peak(const Path& library, const Deadline& deadline);
  /// Ends the worker, which frees its memory and its device.
  void stop() {
    worker_.reset();
    selecting_ = prefetching_ = false;
  }

 private:
  void send(const std::string& line, const Deadline& deadline);
  void send_selection(const Deadline& deadline);
  Measurement ask(const std::string& request, double limit_s, const Deadline& deadline);
  Measurement receive(double limit_s, const Deadline& deadline);
  [[nodiscard]] std::int64_t scratch_bytes() const;
  [[nodiscard]] double loading_s() const;
  [[nodiscard]] double call_limit_s(double best_s) const;

  toolchain::Command command_;
  RunConditions conditions_;
  std::optional<std::int64_t> most_bytes_;
  std::optional<toolchain::Process> worker_;
  std::string selection_;
  bool selecting_ = false;
  bool prefetching_ = false;
  std::int64_t selected_bytes_ = 0;
  std::int64_t largest_bytes_ = 0;
  double selected_flops_ = 0;
};

}  // namespace aoe::tuner
