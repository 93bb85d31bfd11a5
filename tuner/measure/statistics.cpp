#include "tuner/measure/statistics.h"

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

double lower_quartile(std::span<const double> samples) {
  return sorted(samples)[(samples.size() - 1) / 4];
}

double time_ratio(std::span<const double> one, std::span<const double> other) {
  // With so few rounds, one disturbed round would shift the median.
  if (one.size() < 5) return lower_quartile(one) / lower_quartile(other);
  std::vector<double> ratios(one.size());
  std::ranges::transform(one, other, ratios.begin(), std::divides{});
  return median(ratios);
}

bool beats(std::span<const double> challenger, std::span<const double> defender,
           double contention) {
  const std::size_t rounds = std::min(challenger.size(), defender.size());
  if (rounds < 3) return false;
  challenger = challenger.first(rounds);
  defender = defender.first(rounds);

  // Contention is a bias as well as noise: in every round it favours tilings with fewer threads or
  // smaller tasks. So the busier the machine is, the larger the margin that a challenger needs.
  const double margin =
      0.005 + (contention > kBusyContention ? 0.4 * std::min(contention, 1.0) : 0);
  if (std::log(std::ranges::min(defender) / std::ranges::min(challenger)) < margin - 0.02 ||
      std::log(lower_quartile(defender) / lower_quartile(challenger)) < margin) {
    return false;
  }

  std::vector<double> gains(rounds);
  for (std::size_t i = 0; i < rounds; ++i) gains[i] = std::log(defender[i] / challenger[i]);
  // With too few rounds to estimate the spread, the challenger must win each of them clearly.
  if (rounds < 6) return std::ranges::min(gains) > margin + 0.08;
  const double gain = median(gains);
  for (double& one : gains) one = std::abs(one - gain);
  // The standard error of a median, from the median absolute deviation.
  const double error = 1.253 * 1.483 * median(gains) / std::sqrt(static_cast<double>(rounds));
  return gain - 1.7 * error > margin;
}

}  // namespace aoe::tuner
