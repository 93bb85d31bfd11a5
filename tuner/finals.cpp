#include "tuner/finals.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "tuner/comparison.h"

namespace aoe::tuner {
namespace {

using Indices = std::vector<std::size_t>;

/// Fastest first.
std::map<std::string, Indices> by_accuracy_class(std::span<const Finalist> finalists) {
  Indices order(finalists.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return median(finalists[i].samples); });
  std::map<std::string, Indices> accuracy_classes;
  for (const std::size_t i : order) accuracy_classes[finalists[i].accuracy_class].push_back(i);
  return accuracy_classes;
}

/// The fastest of the highest rank.
std::size_t champion_of(std::span<const Finalist> finalists, const Indices& among) {
  return std::ranges::max(among, {}, [&](std::size_t i) {
    return std::pair(finalists[i].rank, -median(finalists[i].samples));
  });
}

std::size_t winner_of(std::span<const Finalist> finalists, const Indices& among,
                      double contention) {
  const std::size_t champion = champion_of(finalists, among);
  for (const std::size_t i : among) {
    if (beats(finalists[i].samples, finalists[champion].samples, contention)) return i;
  }
  return champion;
}

/// Those that the rounds so far have not told from the fastest of their accuracy class, or of all.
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

Measurement run_finals(Bench& bench, std::vector<Finalist>& finalists, double best_s,
                       const toolchain::Deadline& deadline) {
  const auto run = [&](const Indices& who, int rounds, double seconds_each) {
    std::vector<std::filesystem::path> libraries;
    for (const std::size_t i : who) libraries.push_back(finalists[i].library);
    const double seconds = seconds_each * static_cast<double>(who.size());
    Measurement result = bench.compare(libraries, best_s, rounds, seconds, deadline);
    for (std::size_t k = 0; k < result.rounds.size(); ++k) {
      std::ranges::copy(result.rounds[k], std::back_inserter(finalists[who[k]].samples));
    }
    return result;
  };
  Indices all(finalists.size());
  std::iota(all.begin(), all.end(), 0);
  Measurement heats = run(all, 3, 0.003);
  // Rounds this short may have met a passing disturbance, and not a neighbour.
  if (heats.ok() && heats.contention > kBusyContention) {
    const Measurement again = run(all, 2, 0.006);
    if (again.ok()) heats.contention = std::min(heats.contention, again.contention);
  }
  const Indices open = heats.ok() ? undecided(finalists, heats.contention) : Indices{};
  if (open.empty()) return heats;
  Measurement decider = run(open, 5, 0.006);
  decider.contention = (decider.contention + heats.contention) / 2;
  // Out of time, the first rounds still prove what they prove.
  return decider.cancelled ? heats : decider;
}

std::vector<std::size_t> decide(std::span<const Finalist> finalists, double contention) {
  const auto time = [&](std::size_t i) { return median(finalists[i].samples); };
  Indices winners;
  Indices contenders;
  for (const auto& [accuracy_class, order] : by_accuracy_class(finalists)) {
    winners.push_back(winner_of(finalists, order, contention));
    contenders.push_back(champion_of(finalists, order));
  }
  std::ranges::sort(winners, {}, time);

  // Another accuracy class takes over only as a challenger would: by beating the champion of all.
  const Finalist& champion = finalists[champion_of(finalists, contenders)];
  const std::size_t overall = *std::ranges::find_if(winners, [&](std::size_t i) {
    return finalists[i].accuracy_class == champion.accuracy_class ||
           beats(finalists[i].samples, champion.samples, contention);
  });
  Indices kept{overall};
  for (const std::size_t i : winners) {
    // Lookup takes the least stored time, so an accuracy class that only looked faster must stay
    // out.
    if (i == overall || time(i) < time(overall)) continue;
    // Only the direct accuracy class is ever needed as a second best; another's record is just kept
    // current.
    const bool has_record = std::ranges::any_of(finalists, [&](const Finalist& other) {
      return other.accuracy_class == finalists[i].accuracy_class &&
             other.rank == Finalist::Rank::Incumbent;
    });
    if (finalists[i].accuracy_class.empty() || has_record) kept.push_back(i);
  }
  return kept;
}

}  // namespace aoe::tuner
