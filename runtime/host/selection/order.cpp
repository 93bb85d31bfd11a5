#include "runtime/host/selection/order.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "runtime/host/cast.h"

namespace aoe::host {

Value order_keys(const Value& x) {
  if (x.type == kUint64) return x;
  const Value wide = cast(x, is_floating(x.type) ? kDouble : kInt64);
  Value keys = allocate(kUint64, x.shape);
  std::ranges::transform(wide.as<std::uint64_t>(), keys.as<std::uint64_t>().begin(),
                         [real = is_floating(x.type)](std::uint64_t bits) {
                           return real ? order_key<std::uint64_t>(std::bit_cast<double>(bits))
                                       : bits ^ std::uint64_t{1} << 63;
                         });
  return keys;
}

void sort_entries(std::span<std::uint64_t> entries) {
  if (entries.size() < 64) return std::sort(entries.begin(), entries.end());
  // A radix sort has no branches to mispredict. It is stable, so only the keys need sorting.
  std::vector<std::uint64_t> spare(entries.size());
  std::span<std::uint64_t> other = spare;
  for (int shift = 32; shift < 64; shift += 8) {
    std::array<std::uint32_t, 256> starts{};
    for (const std::uint64_t entry : entries) ++starts[entry >> shift & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::uint32_t{0});
    for (const std::uint64_t entry : entries) other[starts[entry >> shift & 255]++] = entry;
    std::swap(entries, other);
  }
}

}  // namespace aoe::host
