// The numbers of the `uniform` operator. Kernels compute the same ones, lane by lane.
#pragma once

#include <cstdint>

namespace aoe::graph {

/// SplitMix64 is `split_mix` of a state that grows by this step.
inline constexpr std::uint64_t kSplitMixStep = 0x9e3779b97f4a7c15;

constexpr std::uint64_t split_mix(std::uint64_t z) {
  z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27U)) * 0x94d049bb133111eb;
  return z ^ (z >> 31U);
}

class UniformStream {
 public:
  explicit UniformStream(std::int64_t seed)
      : key_(split_mix(static_cast<std::uint64_t>(seed) + kSplitMixStep)) {}

  float operator[](std::uint32_t position) const {
    std::uint32_t bits = position * 0x9e3779b1U + static_cast<std::uint32_t>(key_);
    bits = (bits ^ bits >> 16U) * 0x7feb352dU + static_cast<std::uint32_t>(key_ >> 32U);
    bits = (bits ^ bits >> 15U) * 0x846ca68bU;
    return static_cast<float>(static_cast<std::int32_t>(bits >> 8U)) * 0x1p-24F;
  }

 private:
  std::uint64_t key_;
};

}  // namespace aoe::graph
