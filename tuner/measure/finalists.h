// The rules of finals: how long the finalists are timed, and who wins.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tuner/measure/measurement.h"

namespace aoe::tuner {

struct Finalist {
  /// A finalist of a higher rank wins unless it is beaten by more than the noise.
  enum class Rank : std::uint8_t { Challenger, Default, Incumbent };

  std::string accuracy_class;
  Rank rank = Rank::Challenger;
  std::vector<double> samples;  ///< Its time in each round that it ran.
};

using Indices = std::vector<std::size_t>;
/// Times the chosen finalists in turn, for at least that many rounds and seconds.
using Compare = std::function<Measurement(const Indices& chosen, int rounds, double seconds)>;

/// Fills in the samples. All finalists run a few rounds, and only the close ones run more.
Measurement time_finalists(std::span<Finalist> finalists, const Compare& compare);

/// Returns the overall winner, and then the winners of other accuracy classes that are worth
/// storing.
Indices choose_winners(std::span<const Finalist> finalists, double contention);

}  // namespace aoe::tuner
