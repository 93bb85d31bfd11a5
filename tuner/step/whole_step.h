// The end of a run: it times the dump's whole step or the whole model, before and after tuning, and
// takes back whatever makes that slower.
#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tuner/loop.h"
#include "tuner/report/report.h"

namespace aoe::tuner {

inline constexpr const char* kNoTimeForStep = "the time budget is too short for it";

class WholeStep {
 public:
  /// The times, or why there are none.
  using Result = std::variant<StepReport, std::string>;

  virtual ~WholeStep() = default;

  /// The time that `run` needs.
  [[nodiscard]] virtual double cost_s(const StepEstimate& estimate) const = 0;
  /// May do a part of the work early, if that makes `cost_s` more exact.
  virtual void warm_up(const StepEstimate& /*estimate*/, const support::Deadline& /*deadline*/) {}
  /// Follows the loop, and updates those of its `rows` whose records or verdicts it replaces.
  virtual Result run(const Loop& loop, std::vector<JobReport>& rows,
                     const support::Deadline& deadline) = 0;
};

/// The times of interleaved rounds.
struct StepRounds {
  std::vector<double> before_ms;
  std::vector<double> after_ms;
  double contention = 0;
  /// What `lost` adds to `after_ms`. In eager mode it is the most that a script may pay for the
  /// overrides. In graph mode it takes off what the graphs would cost on PyTorch too.
  double penalty_ms = 0;

  [[nodiscard]] bool busy() const;
  [[nodiscard]] StepReport report() const;
  /// Whether tuning has made it slower. A very short step never counts, as it cannot be timed well
  /// enough to overrule its kernels' finals and races.
  [[nodiscard]] bool lost() const;
};

/// The time to spend on rounds that take `round_s` each.
double step_rounds_s(double round_s, const LoopOptions& options);

}  // namespace aoe::tuner
