#include "support/key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace aoe::support {

std::string Key::text() const {
  return fmt::format("{}/{}/{}", family, fmt::join(sizes, "x"), variant);
}

std::vector<float> log_sizes(std::span<const std::int64_t> sizes) {
  std::vector<float> logs;
  logs.reserve(sizes.size());
  for (const std::int64_t size : sizes) {
    logs.push_back(size > 0 ? std::log2(static_cast<float>(size)) : -1);
  }
  return logs;
}

float size_distance(std::span<const float> a, std::span<const float> b) {
  float total = 0;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) total += std::abs(a[i] - b[i]);
  return total;
}

}  // namespace aoe::support
