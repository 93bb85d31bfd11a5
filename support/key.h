// The name under which a tuning problem is stored and looked up.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace aoe::support {

struct Key {
  /// The kind of problem, such as an operator with its dtype and attributes. Keys of one family
  /// have equally many sizes, and can borrow each other's tilings.
  std::string family;
  std::vector<std::int64_t> sizes;
  /// Everything else that decides the kernel: layouts, constants, epilogue and thread count.
  std::string variant;

  /// `family/sizes/variant`, with sizes joined by `x`. It is one word, and safe in a shell.
  [[nodiscard]] std::string text() const;
  bool operator==(const Key&) const = default;
};

/// The base-2 logarithm of each size. A size of 0 counts as 1/2.
std::vector<float> log_sizes(std::span<const std::int64_t> sizes);

/// How many doublings lie between two keys of one family, given their `log_sizes`.
inline float size_distance(std::span<const float> a, std::span<const float> b) {
  float total = 0;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) total += std::abs(a[i] - b[i]);
  return total;
}

}  // namespace aoe::support
