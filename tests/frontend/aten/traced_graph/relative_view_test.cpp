#include "frontend/aten/traced_graph/relative_view.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "graph/reference/reference.h"
#include "tests/catch.h"

namespace aoe::aten {
namespace {

using graph::Dims;
using graph::TensorType;

/// The address of each element, in row-major order.
std::vector<float> addresses(const Dims& shape, const Dims& strides, std::int64_t offset) {
  std::vector<float> all{static_cast<float>(offset)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<float> longer;
    for (const float start : all) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) {
        longer.push_back(start + static_cast<float>(i * strides[axis]));
      }
    }
    all = longer;
  }
  return all;
}

TEST_CASE("a relative view selects the same elements as the tensor's strides") {
  std::mt19937 random(1);
  const auto below = [&](std::int64_t bound) {
    return static_cast<std::int64_t>(random() % bound);
  };
  std::vector<float> memory(4096);
  std::iota(memory.begin(), memory.end(), 0.0F);
  int seen = 0;
  int layout_independent = 0;
  for (int round = 0; round < 3000; ++round) {
    LocatedTensor base{.type = graph::contiguous({1 + below(4), 1 + below(4), 1 + below(4)})};
    if (round % 2 == 0) base.type = graph::channels_last(base.type.shape);
    const bool dense = round % 3 != 0;
    if (!dense) base.type.strides[below(3)] *= below(4);
    const LocatedTensor tensor{
        0, below(4), {{}, {1 + below(3), 1 + below(3)}, {below(7), below(4)}}};
    const auto relative = relative_view(base, tensor);
    CAPTURE(round);
    if (dense)
      CHECK(relative.has_value() == (tensor.offset + tensor.type.span() <= base.type.span()));
    if (!relative) continue;
    ++seen;

    graph::Graph graph;
    const graph::ValueId value = apply_view(graph, graph.input(base.type), *relative);
    graph.output(graph.add(graph::Opcode::Copy, {value}),
                 graph::contiguous(tensor.type.shape).strides);
    const std::vector<const void*> inputs{memory.data()};
    const std::vector<float> expected =
        addresses(tensor.type.shape, tensor.type.strides, tensor.offset);
    CHECK(
        std::ranges::equal(graph::evaluate(graph, inputs)[0], std::as_bytes(std::span(expected))));
    if (survives_any_layout(base.type.shape, *relative)) {
      ++layout_independent;
      CHECK(view_in_layout(graph::contiguous(base.type.shape), *relative).has_value());
      CHECK(view_in_layout(graph::channels_last(base.type.shape), *relative).has_value());
    }
  }
  CHECK(seen > 1000);
  CHECK(layout_independent > 100);
}

}  // namespace
}  // namespace aoe::aten
