// The interleaved comparison that decides what goes into the bank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tuner/bench.h"

namespace aoe::tuner {

struct Finalist {
  /// A higher rank keeps its place unless it is beaten beyond the noise.
  enum class Rank : std::uint8_t { Challenger, Default, Incumbent };

  std::filesystem::path library;
  std::string accuracy_class;
  Rank rank = Rank::Challenger;
  std::vector<double> samples;  ///< Its time in each round that it ran.
};

/// Fills in the samples. All run a few rounds, and only close calls go on.
Measurement run_finals(Bench& bench, std::vector<Finalist>& finalists, double best_s,
                       const toolchain::Deadline& deadline);

/// The overall winner's index, then those of the other accuracy classes' winners that are worth
/// keeping.
std::vector<std::size_t> decide(std::span<const Finalist> finalists, double contention);

}  // namespace aoe::tuner
