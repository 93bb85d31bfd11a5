// Random numbers that are the same with every standard library, as <random>'s draws are not.
#pragma once

#include <cstddef>
#include <cstdint>

namespace aoe::search {

/// SplitMix64.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27U)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31U);
  }
  /// From 0 up to, but not including, `limit`.
  std::size_t below(std::size_t limit) { return bits() % limit; }
  /// In [0, 1).
  double unit() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }
  bool chance(double probability) { return unit() < probability; }
  /// Like `below`, but favours low numbers: a tournament of two over a ranking.
  std::size_t tournament(std::size_t limit) {
    const std::size_t first = below(limit);
    const std::size_t second = below(limit);
    return first < second ? first : second;
  }

 private:
  std::uint64_t state_;
};

}  // namespace aoe::search
