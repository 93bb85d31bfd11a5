// Random sizes and layouts.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "graph/tensor.h"
#include "search/random.h"

namespace aoe::test {

/// Seeded choices for property tests.
struct Draw {
  search::Random random;

  explicit Draw(int seed) : random(static_cast<std::uint64_t>(seed)) {}
  /// Both ends included.
  std::int64_t between(std::int64_t least, std::int64_t most);
  std::int64_t one_of(std::initializer_list<std::int64_t> values);
  bool one_in(std::int64_t n) { return between(1, n) == 1; }
  /// A layout with its axes in random order, and sometimes with gaps.
  graph::TensorType strided(graph::Dims shape);
  /// A planar or channels-last layout, or sometimes a `strided` one.
  graph::TensorType image(graph::Dims shape);
};

/// The seeds of a property test: 0 to `count` − 1, times AOE_TEST_ROUNDS if that is set.
std::vector<int> seeds(int count);

}  // namespace aoe::test
