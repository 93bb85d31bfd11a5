// The part of a job that makes times from different moments comparable.
#include <algorithm>

#include "tuner/comparison.h"
#include "tuner/job.h"

namespace aoe::tuner {

/// A machine's speed drifts by more than good tilings differ. So the contenders of a batch are
/// timed in turn with the record's kernel, and all its times are put on the search's scale.
void Job::calibrate(Batch& batch, const Deadline& deadline) {
  constexpr double kClearLoser = 1.5;
  const double best_s = standing_.best_s / pace_;
  std::vector<Trial*> contenders;
  std::vector<Trial*> losers;
  for (Trial& trial : batch) {
    if (!trial.measurement.ok()) continue;
    trial.measurement.seconds /= pace_;
    (trial.measurement.seconds > kClearLoser * best_s ? losers : contenders).push_back(&trial);
  }
  if (contenders.empty() && losers.empty()) return;
  const double earlier_pace = pace_;
  Batch again = leaders_to_time_again();
  std::vector<Trial*> field = contenders;
  for (Trial& trial : again) field.push_back(&trial);
  if (hold_heat(field, 2, 0.003, deadline)) {
    for (const auto& [leader, timed] : again) candidates_->add_reading(*leader, timed.seconds);
    standing_.best_s = candidates_->ranking().front()->seconds() * pace_;
  }

  // A second heat is for those that only the machine's pace made losers, and for the leaders. Of
  // many that are alike one is always lucky, and the search would build on its luck.
  std::erase_if(contenders, [&](const Trial* one) { return one->measurement.seconds >= best_s; });
  for (Trial* loser : losers) {
    loser->measurement.seconds *= earlier_pace / pace_;
    if (loser->measurement.seconds < kClearLoser * best_s) contenders.push_back(loser);
  }
  if (!contenders.empty()) hold_heat(contenders, 3, 0.008, deadline);
}

/// Which tiling is fastest changes a little with what else the host runs, so a leader is judged
/// by its times at several moments.
Job::Batch Job::leaders_to_time_again() {
  constexpr std::size_t kLeaders = 6;
  constexpr std::size_t kAtOnce = 2;
  std::vector<Candidate*> leaders = candidates_->ranking();
  leaders.resize(std::min(leaders.size(), kLeaders));
  const double near_s = 1.1 * leaders.front()->seconds();
  std::ranges::stable_sort(leaders, {}, [](const Candidate* one) { return one->readings.size(); });
  Batch again;
  for (Candidate* leader : leaders) {
    if (leader == holders_.front().candidate || leader->library.empty()) continue;
    if (leader->seconds() < near_s && again.size() < kAtOnce) again.push_back({leader});
  }
  return again;
}

bool Job::hold_heat(const std::vector<Trial*>& trials, int rounds, double seconds_each,
                    const Deadline& deadline) {
  const Candidate& yardstick = *holders_.front().candidate;
  std::vector<std::filesystem::path> libraries{yardstick.library};
  for (const Trial* trial : trials) libraries.push_back(trial->candidate->library);
  const Measurement heat =
      workshop_.bench.compare(libraries, standing_.best_s, rounds,
                              seconds_each * static_cast<double>(libraries.size()), deadline);
  if (!heat.ok()) return false;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    trials[i]->measurement.seconds =
        yardstick.seconds() * time_ratio(heat.rounds[i + 1], heat.rounds.front());
  }
  set_pace(undisturbed(heat.rounds.front()) / yardstick.seconds());
  return true;
}

void Job::set_pace(double pace) {
  standing_.best_s *= pace / pace_;
  pace_ = pace;
}

}  // namespace aoe::tuner
