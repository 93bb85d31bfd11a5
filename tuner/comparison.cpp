#include "tuner/comparison.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace aoe::tuner {
namespace {

std::vector<double> sorted(std::span<const double> samples) {
  std::vector<double> copy(samples.begin(), samples.end());
  std::ranges::sort(copy);
  return copy;
}

}  // namespace

double median(std::span<const double> samples) {
  const std::vector<double> order = sorted(samples);
  return (order[(order.size() - 1) / 2] + order[order.size() / 2]) / 2;
}

double undisturbed(std::span<const double> samples) {
  return sorted(samples)[(samples.size() - 1) / 4];
}

double time_ratio(std::span<const double> one, std::span<const double> other) {
  // A median of so few would count a disturbance in.
  if (one.size() < 5) return undisturbed(one) / undisturbed(other);
  std::vector<double> ratios(one.size());
  std::ranges::transform(one, other, ratios.begin(), std::divides{});
  return median(ratios);
}

bool beats(std::span<const double> challenger, std::span<const double> holder, double contention) {
  const std::size_t rounds = std::min(challenger.size(), holder.size());
  if (rounds < 3) return false;
  challenger = challenger.first(rounds);
  holder = holder.first(rounds);

  // A neighbour is more than noise: it favours tilings with fewer threads or smaller tasks, round
  // after round. So the busier the machine, the more a challenger has to win by.
  const double margin =
      0.005 + (contention > kBusyContention ? 0.4 * std::min(contention, 1.0) : 0);
  if (std::log(std::ranges::min(holder) / std::ranges::min(challenger)) < margin - 0.02 ||
      std::log(undisturbed(holder) / undisturbed(challenger)) < margin) {
    return false;
  }

  std::vector<double> gains(rounds);
  for (std::size_t i = 0; i < rounds; ++i) gains[i] = std::log(holder[i] / challenger[i]);
  // Too few rounds to estimate a spread from must all be clear.
  if (rounds < 6) return std::ranges::min(gains) > margin + 0.08;
  const double gain = median(gains);
  for (double& one : gains) one = std::abs(one - gain);
  // The standard error of a median, from the median absolute deviation.
  const double error = 1.253 * 1.483 * median(gains) / std::sqrt(static_cast<double>(rounds));
  return gain - 1.7 * error > margin;
}

}  // namespace aoe::tuner
