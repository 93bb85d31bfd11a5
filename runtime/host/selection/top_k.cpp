// TopK.
#include <algorithm>
#include <numeric>

#include "runtime/host/movement/copies.h"
#include "runtime/host/selection/order.h"

namespace aoe::host {
namespace {

/// Moves to the front the least `k` entries, and perhaps a few more, without reordering them.
/// Returns how many those are. Each round keeps one range of keys by a histogram.
std::size_t keep_least(std::span<std::uint64_t> entries, std::size_t k, std::uint32_t low,
                       std::uint32_t high) {
  constexpr int kBits = 8;
  std::size_t count = entries.size();
  std::size_t below = 0;  // Entries with keys under `low`.
  while (count > k + k / 4 + 16 && low < high) {
    const int shift = std::max(static_cast<int>(std::bit_width(high - low)) - kBits, 0);
    std::array<std::uint32_t, (1 << kBits) + 1> bins{};
    for (const std::uint64_t entry : entries.first(count)) {
      const auto key = static_cast<std::uint32_t>(entry >> 32);
      ++bins[key >= low ? (key - low) >> shift : 1 << kBits];
    }
    std::uint32_t bin = 0;
    for (; below + bins[bin] < k; ++bin) below += bins[bin];
    low += bin << shift;
    high = low + std::min(high - low, (1U << shift) - 1);
    std::size_t kept = 0;
    for (const std::uint64_t entry : entries.first(count)) {
      entries[kept] = entry;
      kept += entry >> 32 <= high ? 1 : 0;
    }
    count = kept;
  }
  return count;
}

/// These write the indices of the first `k` elements of a row, in the order of their keys.
void top_floats(const float* row, std::uint32_t flip, std::span<std::uint64_t> entries,
                int64_t* indices, int64_t k) {
  std::uint32_t low = UINT32_MAX;
  std::uint32_t high = 0;
  for (int64_t i = 0; i < std::ssize(entries); ++i) {
    const std::uint32_t key = order_key<std::uint32_t>(row[i]) ^ flip;
    entries[i] = order_entry(key, i);
    low = std::min(low, key);
    high = std::max(high, key);
  }
  sort_entries(entries.first(keep_least(entries, k, low, high)));
  for (int64_t i = 0; i < k; ++i) indices[i] = static_cast<std::uint32_t>(entries[i]);
}

void top_keys(const std::uint64_t* row, std::uint64_t flip, std::span<std::uint64_t> order,
              int64_t* indices, int64_t k) {
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + k, order.end(),
                    [=](std::uint64_t a, std::uint64_t b) {
                      return std::pair(row[a] ^ flip, a) < std::pair(row[b] ^ flip, b);
                    });
  std::copy_n(order.begin(), k, indices);
}

/// The indices of the first `k` along the last axis.
Value top_indices(const Value& x, int64_t k, bool largest, runtime::Threading threading) {
  Dims shape = x.shape;
  const int64_t size = std::exchange(shape.back(), k);
  Value indices = allocate(kInt64, std::move(shape));
  if (indices.elements() == 0) return indices;
  const bool floats = computing_type(x.type) == kFloat && size <= UINT32_MAX;
  const Value keys = floats ? widen(x) : order_keys(x);
  const std::uint64_t flip = largest ? UINT64_MAX : 0;
  parallel_for(threading, x.elements() / size, 8 * size, [&](int64_t first, int64_t end) {
    const Value spare = allocate(kUint64, {size});
    for (int64_t row = first; row < end; ++row) {
      int64_t* out = &indices.as<int64_t>()[row * k];
      if (floats) {
        top_floats(&keys.as<float>()[row * size], flip, spare.as<std::uint64_t>(), out, k);
      } else {
        top_keys(&keys.as<std::uint64_t>()[row * size], flip, spare.as<std::uint64_t>(), out, k);
      }
    }
  });
  return indices;
}

Compute top_k(Node& node) {
  node.has("sorted");  // The results are always sorted.
  const std::optional<int64_t> fixed =
      node.opset < 10 ? std::optional(node.integer("k")) : std::nullopt;
  return
      [=, given = node.integer("axis", -1), largest = node.flag("largest", true)](const Call& c) {
        const Value& x = c.input(0);
        const int64_t axis = wrap_axis(given, x.shape.size());
        const int64_t k = c.integer(1, fixed);
        if (k < 0 || k > x.shape[axis])
          refuse("its K is {}, but its axis has size {}", k, x.shape[axis]);
        Value indices;
        if (axis + 1 == std::ssize(x.shape)) {
          indices = top_indices(x, k, largest, c.threading);
        } else {
          Dims order = axis_range(0, x.shape.size());
          std::swap(order[axis], order.back());
          indices = top_indices(transposed(x, order, c.threading), k, largest, c.threading);
          indices = transposed(indices, order, c.threading);
        }
        c.output(take(x, {1, x.elements(), 1}, element_positions(x.shape, indices, axis),
                      indices.shape, c.threading));
        c.output(std::move(indices), 1);
      };
}

}  // namespace

void add_top_k_operators(Implementations& table) { table["TopK"] = top_k; }

}  // namespace aoe::host
