#include "compiler/plan/arena.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <vector>

#include "runtime/abi.h"
#include "runtime/memory.h"

namespace aoe::plan {
namespace {

/// Address ranges that neither overlap nor touch, as a map from end to begin.
using AddressRanges = std::map<std::int64_t, std::int64_t>;

void add_range(AddressRanges& ranges, std::int64_t begin, std::int64_t end) {
  auto next = ranges.lower_bound(begin);
  if (next != ranges.end() && next->second <= begin && end <= next->first) return;
  for (; next != ranges.end() && next->second <= end; next = ranges.erase(next)) {
    begin = std::min(begin, next->second);
    end = std::max(end, next->first);
  }
  ranges.emplace_hint(next, end, begin);
}

/// The addresses that are taken at each time, as a segment tree over time. Node 1 is the root, and
/// the children of node n are 2n and 2n + 1.
class Occupancy {
 public:
  explicit Occupancy(std::size_t times) : leaves_(std::bit_ceil(times)), nodes_(2 * leaves_) {}

  void add(const Lifetime& buffer) {
    const std::int64_t end =
        runtime::round_up(buffer.offset + buffer.bytes, runtime::kScratchAlignment);
    visit(buffer, 1, 0, leaves_, [&](Node& node, bool whole) {
      add_range(node.at_some_time, buffer.offset, end);
      if (whole) add_range(node.throughout, buffer.offset, end);
    });
  }

  /// Returns sets of ranges whose union is every address that is taken during the buffer's
  /// lifetime.
  std::vector<const AddressRanges*> taken_during(const Lifetime& buffer) {
    std::vector<const AddressRanges*> taken;
    visit(buffer, 1, 0, leaves_, [&](const Node& node, bool whole) {
      const AddressRanges& ranges = whole ? node.at_some_time : node.throughout;
      if (!ranges.empty()) taken.push_back(&ranges);
    });
    return taken;
  }

 private:
  /// `throughout` has the buffers that are live during all of this node's interval and are stored
  /// here. `at_some_time` also has those stored in its descendants.
  struct Node {
    AddressRanges throughout;
    AddressRanges at_some_time;
  };

  /// Calls `use(node, whole)` from the root down to the nodes that the lifetime covers completely.
  template <class Use>
  void visit(const Lifetime& life, std::size_t node, std::size_t begin, std::size_t end,
             const Use& use) {
    if (life.last < begin || end <= life.first) return;
    const bool whole = life.first <= begin && end - 1 <= life.last;
    use(nodes_[node], whole);
    if (whole) return;
    visit(life, 2 * node, begin, (begin + end) / 2, use);
    visit(life, 2 * node + 1, (begin + end) / 2, end, use);
  }

  std::size_t leaves_;
  std::vector<Node> nodes_;
};

/// The lowest offset, from `offset` on, at which `bytes` are free. Returns nothing if the search
/// takes too many lookups.
std::optional<std::int64_t> first_gap(const std::vector<const AddressRanges*>& taken,
                                      std::int64_t offset, std::int64_t bytes) {
  constexpr std::size_t kMaxLookups = 1024;
  for (std::size_t lookup = 0, clear = 0; clear < taken.size(); ++lookup) {
    if (lookup == kMaxLookups) return std::nullopt;
    const AddressRanges& ranges = *taken[lookup % taken.size()];
    const auto next = ranges.upper_bound(offset);
    const bool collides = next != ranges.end() && next->second < offset + bytes;
    if (collides) offset = next->first;
    clear = collides ? 0 : clear + 1;
  }
  return offset;
}

std::int64_t free_offset(const std::vector<const AddressRanges*>& taken, std::int64_t bytes) {
  if (const auto lowest = first_gap(taken, 0, bytes)) return *lowest;
  // Among hundreds of live buffers, search only near the top, to keep the time linear.
  std::int64_t top = 0;
  for (const AddressRanges* ranges : taken) top = std::max(top, ranges->rbegin()->first);
  const std::int64_t window = 16 * runtime::round_up(bytes, runtime::kScratchAlignment);
  return first_gap(taken, std::max<std::int64_t>(top - window, 0), bytes).value_or(top);
}

}  // namespace

// Places the largest buffers first, each at the lowest offset that is free throughout its lifetime.
std::int64_t pack_arena(std::span<Lifetime> buffers) {
  std::vector<Lifetime*> waiting;
  std::size_t times = 1;
  for (Lifetime& buffer : buffers) {
    buffer.offset = 0;
    if (buffer.bytes > 0) waiting.push_back(&buffer);
    times = std::max(times, buffer.last + 1);
  }
  std::ranges::stable_sort(waiting, std::greater<>(), &Lifetime::bytes);
  Occupancy occupancy(times);
  std::int64_t total = 0;
  for (Lifetime* buffer : waiting) {
    buffer->offset = free_offset(occupancy.taken_during(*buffer), buffer->bytes);
    occupancy.add(*buffer);
    total = std::max(total, buffer->offset + buffer->bytes);
  }
  return total;
}

}  // namespace aoe::plan
