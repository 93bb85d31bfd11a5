// What the tuning loop knows about the thing that it tunes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bank/record.h"
#include "compiler/toolchain/compiler.h"
#include "frontend/aten/call.h"
#include "search/outcome.h"
#include "search/space.h"
#include "support/deadline.h"
#include "support/key.h"
#include "tuner/measure/measurement.h"

namespace aoe::tuner {

/// What is known about a problem without building its space or any candidate.
struct ProblemInfo {
  support::Key key;
  /// A record of an earlier version is stale: it is not used, and the next record replaces it.
  int version = 1;
  bank::AccuracyClasses accuracy_classes{""};  ///< Those whose records the problem may use.
  std::string op;                              ///< For display, as is `description`.
  std::string description;
  std::string dtype;      ///< What it computes in, if that is known.
  double calls = 1;       ///< In one step of the model.
  double importance = 1;  ///< Multiplies its share of the trials.
  double flops = 0;
  std::int64_t bytes = 0;       ///< Of its inputs and outputs.
  double estimate_s = 0;        ///< A guess at `Problem::roofline_s`. It only orders the problems.
  bool heavy = true;            ///< Its tilings differ widely in speed, so a long search pays.
  std::string strategy = "GA";  ///< Used unless the user chooses one.
  std::optional<aten::Origin> origin;  ///< Without one, there is no race.
  /// Timing a candidate again costs about as much as a trial, so calibration does less of that.
  bool costly_readings = false;
  std::string unmeasurable;  ///< Why it cannot be measured in this run. Empty if it can.
};

/// One distinct source. Several tilings may generate it.
struct Candidate {
  // `Problem::generate` fills these in.
  std::string source;          ///< What is built. The loop frees it after the build.
  std::string accuracy_class;  ///< See `bank::AccuracyClasses`.
  double tolerance = 0;        ///< The relative error allowed on top of the problem's own.

  // The loop fills these in.
  std::vector<search::Tiling> tilings;
  std::filesystem::path artifact;  ///< What was built. It is deleted once it can no longer win.
  std::string build_log;
  std::optional<search::Outcome> outcome;
  std::vector<double> readings;  ///< Its times at different moments. `outcome` has their median.
  bool was_finalist = false;

  [[nodiscard]] const search::Tiling& tiling() const { return tilings.front(); }
  [[nodiscard]] bool ok() const { return outcome && outcome->ok(); }
  [[nodiscard]] double seconds() const { return outcome.value().seconds; }
};

/// A space of tilings, with a way to build each one and to check and time what was built.
/// The loop never builds and measures at the same time. A candidate's failure is a value in the
/// result. Once the loop runs, a `std::logic_error` other than
/// `std::invalid_argument` fails this problem alone. Any other exception ends the run.
class Problem {
 public:
  using Deadline = support::Deadline;
  enum class Purpose : std::uint8_t { Trials, Comparison };

  virtual ~Problem() = default;

  [[nodiscard]] virtual const ProblemInfo& info() const = 0;
  /// May be slow the first time. The loop calls it only for problems that it works on.
  virtual const search::Space& space() = 0;
  virtual Candidate generate(const search::Tiling& tiling) = 0;
  /// Builds the sources in parallel, and returns one result for each.
  virtual std::vector<toolchain::Build> build(std::span<const std::string> sources,
                                              const Deadline& deadline) = 0;
  /// Names the compiler, for records.
  [[nodiscard]] virtual std::string compiler() const = 0;
  /// Checks a built candidate's results, and then times it. If `best_s` is 0, the time must be
  /// precise. Otherwise `best_s` is the time to beat, and a rough time is enough.
  virtual Measurement trial(const Candidate& candidate, double best_s,
                            const Deadline& deadline) = 0;
  /// Times candidates that have passed their trials, in interleaved rounds.
  virtual Measurement compare(std::span<const Candidate* const> candidates, const Rounds& rounds,
                              const Deadline& deadline) = 0;

  // The rest is optional.

  /// Whether `build` also takes the other problem's sources. Building them together may be faster.
  [[nodiscard]] virtual bool builds_for(const Problem& other) const { return &other == this; }
  /// Announces that this problem is among the next few to get trials. What it starts in the
  /// background must have ended once any of them returns from `finish_setup`.
  virtual void prefetch(const Deadline& /*deadline*/) {}
  /// Announces that measurements follow, and may start to set them up in the background.
  virtual void begin_setup(Purpose /*purpose*/, const Deadline& /*deadline*/) {}
  /// Waits for that. A failure means that no candidate can be checked.
  virtual Measurement finish_setup(const Deadline& /*deadline*/) { return {}; }
  /// Tilings to try along with the default, such as the default of another accuracy class.
  virtual std::vector<search::Tiling> other_defaults() { return {}; }
  /// The outcomes of earlier runs' trials. The search learns from them, and does not repeat them.
  virtual std::vector<std::pair<search::Tiling, search::Outcome>> earlier_trials() { return {}; }
  /// The budget that one round of a comparison takes for a candidate whose time is `call_s`.
  [[nodiscard]] virtual double reading_s(double call_s) const { return call_s; }
  /// A time that no tiling can beat, or 0 if there is none. The search ends when `best_s` nears it.
  virtual double roofline_s(double /*best_s*/, const Deadline& /*deadline*/) { return 0; }
  /// Called for a candidate that the bank is about to hold, so that its artifact can be cached.
  virtual void cache(const Candidate& /*candidate*/) {}
  /// Saves a candidate for `aoe reproduce`. Returns its folder, or nothing.
  virtual std::filesystem::path save_failed(const Candidate& /*candidate*/,
                                            const std::string& /*failure*/) {
    return {};
  }
};

}  // namespace aoe::tuner
