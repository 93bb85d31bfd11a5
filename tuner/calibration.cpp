#include "tuner/calibration.h"

#include <algorithm>
#include <vector>

#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

/// Which tiling is fastest changes a little with the host's other load. So the leaders are timed
/// again now and then, those with the fewest readings first.
std::vector<MeasuredCandidate> leaders_to_time_again(const Candidates& candidates,
                                                     const Candidate& anchor) {
  constexpr std::size_t kLeaders = 6;
  constexpr std::size_t kAtOnce = 2;
  std::vector<Candidate*> leaders = candidates.ranking();
  leaders.resize(std::min(leaders.size(), kLeaders));
  const double near_s = 1.1 * leaders.front()->seconds();
  std::ranges::stable_sort(leaders, {}, [](const Candidate* one) { return one->readings.size(); });
  std::vector<MeasuredCandidate> again;
  for (Candidate* leader : leaders) {
    if (leader == &anchor || leader->artifact.empty()) continue;
    if (leader->seconds() < near_s && again.size() < kAtOnce) again.push_back({leader});
  }
  return again;
}

}  // namespace

void calibrate(std::span<MeasuredCandidate> batch, const Candidate& anchor, Problem& problem,
               Candidates& candidates, const support::Deadline& deadline) {
  const auto time_with_anchor = [&](const std::vector<MeasuredCandidate*>& trials, int rounds,
                                    double seconds_each) {
    std::vector<const Candidate*> all{&anchor};
    for (const MeasuredCandidate* trial : trials) all.push_back(trial->candidate);
    const Measurement timed = problem.compare(
        all, {rounds, seconds_each * static_cast<double>(all.size()), candidates.best_s()},
        deadline);
    // One that fails now has failed its trial. Or else its time would hide the true best.
    if (const std::size_t at = timed.culprit.value_or(0); at > 0)
      trials[at - 1]->measurement = timed;
    if (!timed.ok()) return false;
    for (std::size_t i = 0; i < trials.size(); ++i) {
      trials[i]->measurement.seconds =
          anchor.seconds() * time_ratio(timed.rounds[i + 1], timed.rounds.front());
    }
    candidates.set_drift(lower_quartile(timed.rounds.front()) / anchor.seconds());
    return true;
  };

  const double earlier_drift = candidates.drift();
  const double best_s = candidates.ranking().front()->seconds();
  // One long call varies little, and costs as much as the trial did.
  constexpr double kLongCallS = 2e-3;
  const bool costly = problem.info().costly_readings;
  const bool sparing = costly || best_s > kLongCallS;
  // A trial that is slower than the best by this factor is not worth timing again.
  const double clearly_slower = sparing ? 1.1 : 1.25;
  std::vector<MeasuredCandidate*> fast;
  std::vector<MeasuredCandidate*> slow;
  for (MeasuredCandidate& trial : batch) {
    if (!trial.measurement.ok()) continue;
    trial.measurement.seconds /= earlier_drift;
    (trial.measurement.seconds > clearly_slower * best_s ? slow : fast).push_back(&trial);
  }
  if (fast.empty() && slow.empty()) return;
  std::vector<MeasuredCandidate> leaders;
  if (!costly) leaders = leaders_to_time_again(candidates, anchor);
  std::vector<MeasuredCandidate*> first_pass = fast;
  for (MeasuredCandidate& trial : leaders) first_pass.push_back(&trial);
  if (time_with_anchor(first_pass, sparing ? 1 : 2, 0.003)) {
    for (const auto& [leader, timed] : leaders) candidates.add_reading(*leader, timed.seconds);
  }

  // Time a new best again, as the minimum of many noisy times is biased low. Also time those that
  // looked slow only because the machine had slowed down.
  std::erase_if(fast, [&](const MeasuredCandidate* one) {
    return !one->measurement.ok() || one->measurement.seconds >= best_s;
  });
  for (MeasuredCandidate* trial : slow) {
    trial->measurement.seconds *= earlier_drift / candidates.drift();
    if (trial->measurement.seconds < clearly_slower * best_s) fast.push_back(trial);
  }
  if (!fast.empty()) time_with_anchor(fast, sparing ? 2 : 3, 0.008);
}

}  // namespace aoe::tuner
