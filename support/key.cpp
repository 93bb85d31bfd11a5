#include "support/key.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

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

}  // namespace aoe::support
