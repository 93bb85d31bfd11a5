// What timings in interleaved rounds prove.
#pragma once

#include <span>

namespace aoe::tuner {

double median(std::span<const double> samples);
/// The lower quartile. Interference only ever adds time.
double undisturbed(std::span<const double> samples);

/// The one's time over the other's, from the same rounds.
double time_ratio(std::span<const double> one, std::span<const double> other);

/// Above this, the machine counts as busy. Contention is the time that our threads spent waiting
/// for a core, as a share of the time measured.
inline constexpr double kBusyContention = 0.1;

/// Whether `challenger` is faster than `holder` beyond the noise. Samples of one index are from one
/// round; rounds that only one of them ran are ignored.
bool beats(std::span<const double> challenger, std::span<const double> holder, double contention);

}  // namespace aoe::tuner
