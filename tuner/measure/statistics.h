// Statistics of timings from interleaved rounds, and the one rule for what counts as faster.
#pragma once

#include <span>

namespace aoe::tuner {

double median(std::span<const double> samples);
/// Estimates the undisturbed time, since interference only ever adds time.
double lower_quartile(std::span<const double> samples);

/// The first's time divided by the second's, from the same rounds.
double time_ratio(std::span<const double> one, std::span<const double> other);

/// Above this contention, the machine counts as busy. See `Measurement::contention`.
inline constexpr double kBusyContention = 0.1;
/// The limit for a race or a whole step, whose medians a few disturbed rounds hardly move.
inline constexpr double kBusyRaceContention = 0.25;

/// Whether `challenger` is faster than `defender` by more than the noise. Samples with the same
/// index are from the same round, and rounds that only one of the two ran are ignored.
bool beats(std::span<const double> challenger, std::span<const double> defender, double contention);

}  // namespace aoe::tuner
