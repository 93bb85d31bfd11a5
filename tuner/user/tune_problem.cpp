#include "tuner/user/tune_problem.h"

#include <algorithm>
#include <array>

#include "bank/location.h"
#include "target/cores.h"
#include "tuner/loop.h"
#include "tuner/user/t4_results.h"

namespace aoe::tuner {
namespace {

/// REPEAT_TUNE continues a search that a budget cut short, and holds a finished one again.
TrialLog open_log(UserProblem& problem, const UserSetting& setting, const TuneContext& context) {
  const support::Key& key = problem.info().key;
  const auto is_finished = [](const bank::Match& match) {
    return match.record.state == bank::SearchState::Finished;
  };
  const bool afresh =
      context.repeat && std::ranges::any_of(context.snapshot.exact(key, {""}), is_finished);
  const Shard shard = setting.options.shard.value_or(Shard{});
  return {context.bank_folder,
          key,
          problem.space(),
          {setting.file.space.digest(), shard.index, shard.count},
          afresh};
}

/// Runs the loop, and returns the problem's row.
JobReport run_loop(UserProblem& problem, TuneContext& context) {
  const std::array<Problem*, 1> problems{&problem};
  Loop loop(problems, context,
            {.before_trials = [&](const support::Deadline&) { problem.prepare(); }});
  try {
    loop.run();
  } catch (const DefaultFailed& error) {
    JobReport row = loop.reports().front();
    row.status = Status::Failed;
    row.reason = error.what();
    row.trials = 1;
    row.failures = {{std::string(search::to_string(error.measurement.failure.value())), 1}};
    return row;
  }
  JobReport row = loop.reports().front();
  if (row.trials > 0 && row.tuned_us) problem.log().store(row.stop != Stop::Interrupted);
  return row;
}

}  // namespace

TunedProblem tune_problem(const UserSetting& setting) {
  const WorkloadOptions& options = setting.options;
  const std::string& soc_version = options.chip.soc_version;
  const bank::Location location =
      bank::locate(setting.environment, soc_version, bank::Purpose::Tuning);
  const std::unique_ptr<UserProblem> problem = make_user_problem(setting);
  TuneContext context{.options = options,
                      .observer = setting.observer,
                      .snapshot = bank::Snapshot(location),
                      .bank_folder = location.folder,
                      .repeat = setting.environment.repeat_tune,
                      .compile_jobs = problem->jobs()};
  for (const std::string& warning : context.snapshot.warnings()) {
    setting.observer.log(Level::Warning, warning);
  }
  if (options.tuning) {
    problem->use_log(open_log(*problem, setting, context));
    // A record stays good when the space is edited, but the new tilings have yet to be tried.
    context.repeat = context.repeat || problem->log().unfinished();
  }

  JobReport row = run_loop(*problem, context);
  if (!row.tiling.empty()) {
    // A record's text may have words that are no knob of ours, and a script may use the report's.
    const search::Tiling tiling = search::parse_tiling(problem->space(), row.tiling).value();
    row.tiling = search::format_tiling(problem->space(), tiling);
    if (options.report_sources) row.source = problem->generate(tiling).source;
  }
  return {{.name = setting.file.path.string(),
           .soc_version = soc_version,
           .bank = location.folder,
           .compiler = row.trials > 0 ? problem->compiler() : "",
           .of_problem = true,
           .threads = options.threads.value_or(target::usable_cores()),
           .compile_jobs = context.compile_jobs,
           .seconds = options.clock() - options.started_s,
           .interrupted = options.interrupted(),
           .spent = context.spent,
           .subgraphs = {row}},
          to_t4(setting.file, soc_version, problem->log().trials())};
}

Measurement try_tiling(const UserSetting& setting, const search::Tiling& tiling) {
  const std::unique_ptr<UserProblem> problem = make_user_problem(setting);
  problem->prepare();
  const support::Deadline deadline = setting.options.deadline(kLongestRunS);
  const auto attempt = [&](const search::Tiling& one) -> Measurement {
    Candidate candidate = problem->generate(one);
    candidate.tilings = {one};
    const toolchain::Build build = problem->build({&candidate.source, 1}, deadline).front();
    if (build.cancelled) return {.cancelled = true};
    if (build.library.empty())
      return {.failure = search::Failure::CompileError, .error = build.error};
    candidate.artifact = build.library;
    return problem->trial(candidate, 0, deadline);
  };
  if (tiling != problem->space().default_tiling()) {
    attempt(problem->space().default_tiling());
    return attempt(tiling);
  }
  try {
    return attempt(tiling);
  } catch (const DefaultFailed& error) {
    return error.measurement;
  }
}

}  // namespace aoe::tuner
