// The problem of tuning a user's own kernel. This class holds what its two kinds share: the space
// and its shards, the build pool, time limits, comparisons and the log of trials.
//
//   command_problem.h  builds and runs it with the user's commands
//   kernel_problem.h   compiles C, OpenCL or CUDA itself, and runs it in a worker
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "compiler/toolchain/scratch_folder.h"
#include "frontend/t1/problem_file.h"
#include "support/environment.h"
#include "tuner/problem.h"
#include "tuner/problems/workload_options.h"
#include "tuner/user/trial_log.h"

namespace aoe::tuner {

/// The version of a user's problem's records.
inline constexpr int kUserProblemVersion = 1;

struct UserSetting {
  const t1::ProblemFile& file;
  const WorkloadOptions& options;
  const support::Environment& environment;
  const Observer& observer;
  std::optional<int> device;  ///< As `--device` gave it, for the commands.
};

/// The default tiling is the reference for all others, so its failure ends the run.
struct DefaultFailed : std::runtime_error {
  DefaultFailed(const std::string& message, Measurement its_measurement)
      : std::runtime_error(message), measurement(std::move(its_measurement)) {}
  Measurement measurement;
};

class UserProblem : public Problem {
 public:
  using Path = std::filesystem::path;

  /// Call this before the first trial. It may throw `std::invalid_argument`.
  virtual void prepare() {}
  /// Makes it one that remembers its trials in the bank, and searches only its shard.
  void use_log(TrialLog log);
  [[nodiscard]] TrialLog& log() { return log_; }
  [[nodiscard]] int jobs() const { return jobs_; }

  [[nodiscard]] const ProblemInfo& info() const final { return info_; }
  const search::Space& space() final { return space_; }
  Candidate generate(const search::Tiling& tiling) final;
  std::vector<toolchain::Build> build(std::span<const std::string> sources,
                                      const Deadline& deadline) final;
  Measurement trial(const Candidate& candidate, double best_s, const Deadline& deadline) final;
  Measurement compare(std::span<const Candidate* const> candidates, const Rounds& rounds,
                      const Deadline& deadline) final;

  std::vector<search::Tiling> other_defaults() final;
  std::vector<std::pair<search::Tiling, search::Outcome>> earlier_trials() final;
  [[nodiscard]] double reading_s(double call_s) const final;
  void cache(const Candidate& /*candidate*/) final { log_.store(); }
  Path save_failed(const Candidate& candidate, const std::string& failure) final;

 protected:
  /// A candidate, and its private folder.
  struct Built {
    const search::Tiling& tiling;
    const Path& folder;
  };

  explicit UserProblem(const UserSetting& setting);

  // Each of these reports a deadline that passes as a `Timeout`, and may put a longer `output` than
  // its error has into `output`.

  /// What is built and run, as text.
  [[nodiscard]] virtual std::string source_of(const search::Tiling& tiling) const = 0;
  /// Called on the loop's thread. Returns how many threads, that one included, may then call
  /// `build_one`.
  virtual std::size_t start_builders(std::size_t wanted) { return wanted; }
  /// `builder` numbers the threads. The loop's own is 0.
  virtual Measurement build_one(Built candidate, std::size_t builder, const Deadline& deadline,
                                std::string& output) = 0;
  /// Runs it, checks its outputs and times it. The first candidate to pass is the reference.
  virtual Measurement check(Built candidate, double best_s, const Deadline& deadline,
                            std::string& output) = 0;
  /// Times it once more.
  virtual Measurement time(Built candidate, const Deadline& deadline, std::string& output) = 0;

  /// For the programs that run the kernel.
  [[nodiscard]] std::map<std::string, std::string> variables() const;
  [[nodiscard]] const UserSetting& setting() const { return setting_; }
  [[nodiscard]] const t1::ProblemFile& file() const { return setting_.file; }
  [[nodiscard]] const Path& scratch() const { return scratch_.path(); }
  [[nodiscard]] ProblemInfo& mutable_info() { return info_; }
  /// Narrows the space. The default stays in it.
  void require(std::function<bool(const search::Tiling&)> condition);

 private:
  struct Attempt;

  void run_builds(std::span<Attempt> attempts, const Deadline& deadline);
  toolchain::Build conclude_build(Attempt& attempt);
  void note_failure(const search::Tiling& tiling, const Measurement& failed, std::string output);
  Path save(const search::Tiling& tiling, const std::string& failure);
  void refuse_edited_sources();
  Measurement time_again(const Candidate& candidate, const Deadline& deadline);
  [[nodiscard]] double time_to_build_s(std::size_t trials) const;
  [[nodiscard]] double least_reading_s(double call_s) const;
  [[nodiscard]] double run_limit_s() const;
  [[nodiscard]] double comparison_limit_s() const;

  UserSetting setting_;
  ProblemInfo info_;
  search::Space space_;
  toolchain::ScratchFolder scratch_;
  int jobs_;
  TrialLog log_;
  std::map<std::string, search::Tiling> tilings_;  ///< By the digest of their source.
  std::map<search::Tiling, double> build_s_;
  std::map<search::Tiling, std::string> failed_outputs_;  ///< Until they are saved.
  std::vector<std::filesystem::file_time_type> source_dates_;
  std::int64_t folders_ = 0;
  /// Wall times of the first candidate that worked, from which the limits of the others follow.
  std::optional<double> first_build_s_;
  std::optional<double> first_trial_s_;
};

/// Starts no process, and reads no data.
std::unique_ptr<UserProblem> make_user_problem(const UserSetting& setting);

}  // namespace aoe::tuner
