#include "tests/compiler/draw.h"

#include <cstdlib>
#include <numeric>
#include <string>
#include <utility>

namespace aoe::test {

std::int64_t Draw::between(std::int64_t least, std::int64_t most) {
  return least +
         static_cast<std::int64_t>(random.below(static_cast<std::size_t>(most - least + 1)));
}

std::int64_t Draw::one_of(std::initializer_list<std::int64_t> values) {
  return values.begin()[random.below(values.size())];
}

graph::TensorType Draw::strided(graph::Dims shape) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.below(i)]);
  graph::Dims strides(shape.size());
  std::int64_t stride = one_in(6) ? between(2, 3) : 1;
  for (const std::size_t axis : order) {
    strides[axis] = stride;
    stride = stride * shape[axis] + (one_in(4) ? between(1, 5) : 0);
  }
  return {graph::DType::Float32, std::move(shape), std::move(strides)};
}

graph::TensorType Draw::image(graph::Dims shape) {
  if (one_in(6)) return strided(std::move(shape));
  return one_in(2) ? graph::contiguous(std::move(shape)) : graph::channels_last(std::move(shape));
}

std::vector<int> seeds(int count) {
  const char* rounds = std::getenv("AOE_TEST_ROUNDS");
  std::vector<int> all(
      static_cast<std::size_t>(count * (rounds != nullptr ? std::stoi(rounds) : 1)));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace aoe::test
