// One subgraph's way through a run: its trials (job.cpp), their heats (job_heats.cpp), its finals
// and records (job_results.cpp), and its race (job_race.cpp). When each step is taken is for
// tuner.cpp to say.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tuner/budget.h"
#include "tuner/candidates.h"
#include "tuner/workshop.h"

namespace aoe::tuner {

class Job {
 public:
  using Deadline = toolchain::Deadline;

  /// Looks the subgraph up, and skips it if the bank holds it as tuned, unless `repeat`.
  Job(const dump::Task& task, Workshop& workshop, bool repeat);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  [[nodiscard]] const dump::Task& task() const { return task_; }
  [[nodiscard]] const support::Key& key() const { return key_; }
  [[nodiscard]] const SubgraphReport& report() const { return report_; }
  /// Whether it still wants trials.
  [[nodiscard]] bool searching() const { return searching_; }
  /// Whether any of its kernels has been timed.
  [[nodiscard]] bool reached() const { return standing_.best_s > 0; }
  /// Until it is reached, from estimates.
  [[nodiscard]] Standing standing() const;
  /// The best tiling so far, if it is worth passing on to like subgraphs.
  [[nodiscard]] const std::string& discovery() const { return discovery_; }
  /// Empty if there is no winner.
  [[nodiscard]] std::string winning_source() const;

  /// Compiles until about `count` candidates wait, taking new `hints` before the strategy's own.
  void stock(std::size_t count, const std::vector<std::string>& hints, const Deadline& deadline);
  /// Times the waiting candidates. None starts after `last_start`.
  void measure(const Deadline& last_start, const Deadline& deadline);
  /// Ends the search. `commit` stores that.
  void stop(Stop why);
  /// Ends the job with `status`, unless it already has a record to show.
  void give_up(Status status, const std::string& reason);

  /// Whether enough has been found since the last commit to be worth another now.
  [[nodiscard]] bool commit_is_due() const;
  /// Holds finals if a candidate challenges the record, and stores what has changed.
  void commit(const Deadline& deadline);
  /// Whether a record lacks its verdict.
  [[nodiscard]] bool wants_race() const;
  void race(const Deadline& deadline);
  /// For a verdict that is in doubt.
  void race_again(const Deadline& deadline);
  /// The time that `commit` and `race` would take, were the run to end now.
  [[nodiscard]] double closing_cost_s() const;

 private:
  /// A current record, and its kernel.
  struct Holder {
    bank::Record record;
    search::Tiling tiling;
    Candidate* candidate = nullptr;
    bool raced = false;
  };

  struct Trial {
    Candidate* candidate = nullptr;
    Measurement measurement;
  };
  using Batch = std::vector<Trial>;

  void skip_if_tuned();
  void adopt(bank::Record record);
  void open();
  void enter_references();
  void build_waiting(const Deadline& deadline);
  void calibrate(Batch& batch, const Deadline& deadline);
  Batch leaders_to_time_again();
  bool hold_heat(const std::vector<Trial*>& trials, int rounds, double seconds_each,
                 const Deadline& deadline);
  void set_pace(double pace);
  void update_roofline(const Deadline& deadline);
  void record_trial(Candidate& candidate, const Measurement& measurement);
  [[nodiscard]] std::filesystem::path keep_failed(const Candidate& candidate) const;
  void review();
  [[nodiscard]] bool holds(const Candidate& candidate) const;

  bool hold_finals(const Deadline& deadline);
  void store_records();
  void publish(const Candidate& candidate) const;
  [[nodiscard]] bank::SearchState search_state() const;
  [[nodiscard]] double finals_cost_s() const;
  [[nodiscard]] bool banking() const { return workshop_.options.mode != TuneMode::NoTune; }

  RaceResult hold_race(const std::vector<std::filesystem::path>& libraries,
                       const Deadline& deadline);
  void store_verdict(Holder& holder, const RaceResult& result, const RaceResult::Entrant& entrant);
  [[nodiscard]] std::optional<double> lead_of_like_shape() const;
  void report_verdict(const bank::Verdict& verdict);
  [[nodiscard]] std::optional<bank::Verdict> verdict_in(const std::string& accuracy_class) const;

  const dump::Task& task_;
  Workshop& workshop_;
  support::Key key_;
  SubgraphReport report_;
  Standing standing_;
  std::optional<double> stream_s_;
  /// The candidates' times are on the scale of the first finals. This is what a second of that
  /// scale took when last measured.
  double pace_ = 1;
  bool searching_ = true;

  std::optional<search::Space> space_;
  std::optional<Candidates> candidates_;
  Candidate* default_ = nullptr;
  std::set<std::string> hints_taken_;
  std::string discovery_;
  std::string last_error_;

  /// Once there have been finals: one for each accuracy class, the overall winner first.
  std::vector<Holder> holders_;
  /// Those stored in this run, by accuracy class.
  std::map<std::string, bank::Verdict> verdicts_;
  /// Records that the next one stored replaces.
  std::vector<std::string> outdone_ids_;
  /// What the bank had when the run began.
  const Candidate* incumbent_ = nullptr;
  std::int64_t earlier_trials_ = 0;
  bank::SearchState earlier_state_ = bank::SearchState::Interrupted;

  std::vector<Candidate*> challengers_;
  double challenge_gain_ = 0;  ///< Of the best challenger over the record, as a share.
  bool decided_ = false;       ///< There have been finals.
  bool unstored_ = false;
  bool race_failed_ = false;
  double trials_s_since_commit_ = 0;
  double stocking_s_ = 0;
  double last_store_s_ = 0.01;
  double last_race_s_ = 0;
};

}  // namespace aoe::tuner
