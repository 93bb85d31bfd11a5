#include "tuner/trials.h"

#include <fmt/format.h>

#include <utility>

#include "tuner/calibration.h"

namespace aoe::tuner {

std::vector<Candidate*> Trials::unbuilt() const {
  std::vector<Candidate*> found = candidates_->waiting();
  std::erase_if(found, [](const Candidate* one) { return !one->artifact.empty(); });
  return found;
}

void Trials::set_build(Candidate& candidate, const toolchain::Build& build) {
  if (build.cancelled) return;
  candidate.artifact = build.library;
  candidate.build_log = build.output;
  std::string().swap(candidate.source);
  if (build.library.empty()) {
    set_result(candidate, {.failure = search::Failure::CompileError, .error = build.error});
  }
}

std::size_t Trials::run(const Candidate* anchor, const Deadline& last_start,
                        const Deadline& deadline) {
  std::vector<MeasuredCandidate> batch;
  for (Candidate* candidate : candidates_->waiting()) {
    // No finals can be held without the times of the default and the winners.
    const bool needed =
        candidate == candidates_->default_candidate() || records_->is_winner(*candidate);
    if (candidate->artifact.empty() || (!needed && last_start.passed())) continue;
    const double best_s = needed || anchor == nullptr ? 0 : candidates_->best_s();
    Measurement measurement = problem_->trial(*candidate, best_s, deadline);
    if (measurement.cancelled) break;
    batch.push_back({candidate, std::move(measurement)});
  }
  if (anchor != nullptr) calibrate(batch, *anchor, *problem_, *candidates_, deadline);
  for (const auto& [candidate, measurement] : batch) set_result(*candidate, measurement);
  return batch.size();
}

void Trials::set_result(Candidate& candidate, const Measurement& measurement) {
  const double earlier_best_s = candidates_->best_s();
  candidates_->set_outcome(candidate, {measurement.seconds, measurement.failure});
  if (&candidate == candidates_->default_candidate() || !records_->is_winner(candidate)) {
    ++stats_.count;
    ++stats_.since_gain;
  }
  if (measurement.failure) {
    return report_failure(candidate, *measurement.failure, measurement.error);
  }
  const double seconds = measurement.seconds * candidates_->drift();
  context_->observer.log(
      Level::Debug,
      fmt::format("{}: {:.2f} us with {}", problem_->info().description, seconds * 1e6,
                  search::format_tiling(problem_->space(), candidate.tiling())));
  if (earlier_best_s > 0 && seconds >= earlier_best_s) return;
  // A gain below 1% may be noise, so it does not postpone a stall.
  if (earlier_best_s == 0 || seconds < 0.99 * earlier_best_s) stats_.since_gain = 0;
  if (stats_.milestones.empty() || seconds * 1e6 < stats_.milestones.back().best_us) {
    const LoopOptions& options = context_->options;
    stats_.milestones.push_back({stats_.count, options.clock() - options.started_s, seconds * 1e6});
  }
}

void Trials::report_failure(const Candidate& candidate, search::Failure failure,
                            const std::string& error) {
  const std::string kind(search::to_string(failure));
  ++stats_.failures[kind];
  stats_.last_error = fmt::format("{}: {}", kind, error);
  std::string message =
      fmt::format("a candidate for {} is dropped ({}): {}", problem_->info().description,
                  search::format_tiling(problem_->space(), candidate.tiling()), stats_.last_error);
  // A candidate that needs too much memory has no bug to reproduce.
  if (failure != search::Failure::OutOfMemory) {
    const std::filesystem::path saved = problem_->save_failed(candidate, stats_.last_error);
    if (!saved.empty()) message += "\n  To run it again: aoe reproduce " + saved.string();
  }
  context_->warn_once(kind, message);
}

}  // namespace aoe::tuner
