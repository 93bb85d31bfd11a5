#include <array>
#include <limits>

#include "compiler/toolchain/compiler.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::Graph;

Graph embedding(bool gradient, const Dims& table, const graph::TensorType& ids, std::int64_t skip,
                const LayoutOf& layout_of = planar) {
  const Dims rows{ids.shape[0], table[1]};
  const Dims& result = gradient ? table : rows;
  Graph g;
  const graph::ValueId source = g.input(layout_of(gradient ? rows : table));
  graph::Attributes attributes;
  if (gradient) attributes["skip"] = Dims{skip};
  const Opcode op = gradient ? Opcode::EmbeddingGrad : Opcode::Embedding;
  const graph::ValueId value = g.add(op, {source, g.input(ids)}, attributes, {planar(result)})[0];
  g.output(value, layout_of(result).strides);
  return g;
}

TEST_CASE("embedding and its gradient are right for any shape, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(10)));
  CAPTURE(seed);
  Draw draw{seed};
  const Dims table{draw.one_of({1, 2, 13, 100}), draw.between(1, 90)};
  const graph::TensorType ids{graph::DType::Int64, {draw.between(1, 60)}, {draw.between(1, 2)}};
  const std::int64_t skip = draw.one_in(2) ? -1 : draw.between(0, table[0] - 1);
  const LayoutOf layout_of = [&](Dims shape) {
    return draw.one_in(2) ? planar(std::move(shape)) : draw.strided(std::move(shape));
  };
  check_drawn(embedding(draw.one_in(2), table, ids, skip, layout_of), setup_for(seed), draw);
}

TEST_CASE("an id outside the table is reported, and its row is never touched") {
  const bool gradient = GENERATE(false, true);
  const Graph g = embedding(gradient, {2, 1}, graph::contiguous({2}, graph::DType::Int64), -1);
  const compiler::Target target = host_setup().target;
  const runtime::Kernel kernel = toolchain::compile_kernel(default_source(g, target).text());
  using Limits = std::numeric_limits<std::int64_t>;
  for (const std::int64_t id : Dims{1, 2, -1, Limits::max(), Limits::min()}) {
    CAPTURE(gradient, id);
    std::array<float, 4> source{9, 3, 4, 9};
    std::array<std::int64_t, 2> ids{0, id};
    std::array<float, 4> result{};
    const std::array<void*, 3> buffers{&source[1], ids.data(), &result[1]};
    CHECK(kernel.run(buffers.data(), nullptr, {}) == (id == 1));
    CHECK(result == std::array<float, 4>{0, 3, id == 1 ? 4.0F : 0, 0});
  }
}

}  // namespace
}  // namespace aoe::test
