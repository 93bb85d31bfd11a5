#include "tuner/measure/finalists.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

/// Each class is sorted fastest first.
std::map<std::string, Indices> by_accuracy_class(std::span<const Finalist> finalists) {
  Indices order(finalists.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return median(finalists[i].samples); });
  std::map<std::string, Indices> classes;
  for (const std::size_t i : order) classes[finalists[i].accuracy_class].push_back(i);
  return classes;
}

/// The one that the others must beat: the fastest of the highest rank.
std::size_t defender_of(std::span<const Finalist> finalists, const Indices& among) {
  return std::ranges::max(among, {}, [&](std::size_t i) {
    return std::pair(finalists[i].rank, -median(finalists[i].samples));
  });
}

std::size_t winner_of(std::span<const Finalist> finalists, const Indices& among,
                      double contention) {
  const std::size_t defender = defender_of(finalists, among);
  for (const std::size_t i : among) {
    if (beats(finalists[i].samples, finalists[defender].samples, contention)) return i;
  }
  return defender;
}

/// The finalists that need more rounds: those within the noise of their class's fastest, and the
/// fastest of each class if it is within the noise of another class's.
Indices undecided(std::span<const Finalist> finalists, double contention) {
  const auto clearly = [&](std::size_t fast, std::size_t slow) {
    return beats(finalists[fast].samples, finalists[slow].samples, contention);
  };
  Indices open;
  Indices leaders;
  for (const auto& [accuracy_class, order] : by_accuracy_class(finalists)) {
    const std::size_t before = open.size();
    for (const std::size_t i : order) {
      if (!clearly(order.front(), i)) open.push_back(i);
    }
    if (open.size() == before + 1) open.pop_back();
    leaders.push_back(order.front());
  }
  for (const std::size_t a : leaders) {
    for (const std::size_t b : leaders) {
      const bool close = a != b && !clearly(a, b) && !clearly(b, a);
      if (close && std::ranges::find(open, a) == open.end()) open.push_back(a);
    }
  }
  return open;
}

}  // namespace

Measurement time_finalists(std::span<Finalist> finalists, const Compare& compare) {
  const auto run = [&](const Indices& chosen, int rounds, double seconds_each) {
    Measurement result = compare(chosen, rounds, seconds_each * static_cast<double>(chosen.size()));
    for (std::size_t k = 0; k < result.rounds.size(); ++k) {
      std::ranges::copy(result.rounds[k], std::back_inserter(finalists[chosen[k]].samples));
    }
    return result;
  };
  Indices all(finalists.size());
  std::iota(all.begin(), all.end(), 0);
  Measurement first = run(all, 3, 0.003);
  // In rounds this short, contention may come from a passing disturbance. So it is measured again.
  if (first.ok() && first.contention > kBusyContention) {
    const Measurement again = run(all, 2, 0.006);
    if (again.ok()) first.contention = std::min(first.contention, again.contention);
  }
  const Indices open = first.ok() ? undecided(finalists, first.contention) : Indices{};
  if (open.empty()) return first;
  Measurement second = run(open, 5, 0.006);
  second.contention = (second.contention + first.contention) / 2;
  // If the deadline cuts the comparison short, decide from the finished rounds.
  return second.cancelled ? first : second;
}

Indices choose_winners(std::span<const Finalist> finalists, double contention) {
  const auto time = [&](std::size_t i) { return median(finalists[i].samples); };
  Indices winners;
  Indices defenders;
  for (const auto& [accuracy_class, order] : by_accuracy_class(finalists)) {
    winners.push_back(winner_of(finalists, order, contention));
    defenders.push_back(defender_of(finalists, order));
  }
  std::ranges::sort(winners, {}, time);

  // A Winograd record replaces a direct one, or the reverse, only if it beats the overall defender.
  const Finalist& defender = finalists[defender_of(finalists, defenders)];
  const std::size_t overall = *std::ranges::find_if(winners, [&](std::size_t i) {
    return finalists[i].accuracy_class == defender.accuracy_class ||
           beats(finalists[i].samples, defender.samples, contention);
  });
  Indices kept{overall};
  for (const std::size_t i : winners) {
    // Lookup takes the record with the least time, so one that was faster only within the noise
    // must not be stored.
    if (i == overall || time(i) < time(overall)) continue;
    // A user can rule out any class but the direct one, so only that is needed as a second best.
    // Another class is stored only to keep its existing record up to date.
    const bool has_record = std::ranges::any_of(finalists, [&](const Finalist& other) {
      return other.accuracy_class == finalists[i].accuracy_class &&
             other.rank == Finalist::Rank::Incumbent;
    });
    if (finalists[i].accuracy_class.empty() || has_record) kept.push_back(i);
  }
  return kept;
}

}  // namespace aoe::tuner
