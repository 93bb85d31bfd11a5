// A job's search: the candidates that its strategy has proposed, and their outcomes.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "search/strategy.h"
#include "tuner/problem.h"

namespace aoe::tuner {

/// Tilings that generate the same source share one candidate, so no source is measured twice.
/// A candidate never moves in memory.
///
/// A machine's speed drifts by more than good tilings differ. So candidates' times are stored on a
/// reference scale, which is the machine's speed during the job's first finals.
class Candidates {
 public:
  explicit Candidates(Problem& problem) : problem_(&problem) {}

  /// Call this before `add`.
  void start(std::unique_ptr<search::Strategy> strategy) { strategy_ = std::move(strategy); }
  [[nodiscard]] bool started() const { return strategy_ != nullptr; }

  /// Returns the tiling's candidate. A new one joins those that wait to be measured.
  Candidate& add(const search::Tiling& tiling);
  Candidate& add_default() { return *(default_ = &add(problem_->space().default_tiling())); }
  /// Adds candidates until `count` are waiting: first from new `hints`, which are tilings of other
  /// problems, and then from the strategy. Returns false if none is waiting even then.
  bool propose(std::size_t count, const std::vector<std::string>& hints);
  /// In the order in which they were added.
  [[nodiscard]] const std::vector<Candidate*>& waiting() const { return waiting_; }

  /// Replaces any earlier outcome.
  void set_outcome(Candidate& candidate, const search::Outcome& outcome);
  /// Adds to its earlier times.
  void add_reading(Candidate& candidate, double seconds);

  /// Those that passed their trial, fastest first.
  [[nodiscard]] const std::vector<Candidate*>& ranking() const { return ranking_; }
  /// Null before `add_default`.
  [[nodiscard]] Candidate* default_candidate() const { return default_; }
  /// The fastest, if it gains enough on the default to be a hint for similar problems.
  [[nodiscard]] const Candidate* hint() const;

  /// A time at the latest calibration, divided by that time on the reference scale.
  [[nodiscard]] double drift() const { return drift_; }
  void set_drift(double drift) { drift_ = drift; }
  /// The fastest candidate's time at the machine's present speed, or 0 if none has passed.
  [[nodiscard]] double best_s() const {
    return ranking_.empty() ? 0 : ranking_.front()->seconds() * drift_;
  }

 private:
  void outcome_changed(Candidate& candidate);

  Problem* problem_;
  std::unique_ptr<search::Strategy> strategy_;
  std::map<std::string, Candidate> by_digest_;
  std::vector<Candidate*> waiting_;
  std::vector<Candidate*> ranking_;
  Candidate* default_ = nullptr;
  std::set<std::string> hints_taken_;
  double drift_ = 1;
};

}  // namespace aoe::tuner
