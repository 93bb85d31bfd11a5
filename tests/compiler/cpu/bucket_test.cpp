// A bucket's kernel is generated for its largest sizes, and run on buffers of the true ones.
#include "graph/analysis/bucket.h"

#include <array>
#include <set>

#include "graph/composites.h"
#include "graph/key.h"
#include "graph/serialize.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/samples.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::DType;
using graph::Graph;
using graph::TensorType;
using graph::ValueId;

/// Dropout, a residual and a layer norm, with all that the gradient needs.
Graph norm_block(const Dims& shape) {
  Graph g;
  Dims width(shape.size(), 1);
  width.back() = shape.back();
  const ValueId chance = graph::uniform(g, g.input({DType::Int64}), shape);
  const ValueId kept = graph::typed_pointwise(g, Opcode::Ge, {chance, g.scalar()}, DType::Bool);
  const ValueId dropped = g.add(Opcode::Mul, {g.input(planar(shape)), kept});
  const ValueId x = g.add(Opcode::Add, {dropped, g.input(planar(shape))});
  const graph::Affine affine{g.input(planar(width)), g.input(planar(width))};
  const auto norm = graph::layer_norm(g, x, {std::ssize(shape) - 1}, affine, g.scalar());
  for (const ValueId id : {norm.y, kept, norm.moments.rstd})
    g.output(id, planar(g.type(id).shape).strides);
  return g;
}

Graph affine_gradients(std::int64_t rows, std::int64_t width) {
  Graph g;
  const ValueId dy = g.input(planar({rows, width}));
  const ValueId x = g.input(planar({rows, width}));
  const graph::Moments moments{g.input(planar({rows, 1})), g.input(planar({rows, 1}))};
  const auto gradients = graph::layer_norm_affine_backward(g, dy, x, {1}, moments);
  for (const ValueId id : {gradients.weight, gradients.bias}) g.output(id, {0, 1});
  return g;
}

Graph masked_softmax(std::int64_t tokens, const LayoutOf& layout_of = planar) {
  Graph g;
  const Dims shape{2, 3, tokens, tokens};
  const ValueId scores = g.input(layout_of(shape));
  const ValueId weights =
      graph::softmax(g, g.add(Opcode::Add, {scores, g.input(planar({2, 1, 1, tokens}))}), 3);
  const ValueId chance = graph::uniform(g, g.input({DType::Int64}), shape);
  g.output(g.add(Opcode::Mul, {weights, chance}), layout_of(shape).strides);
  return g;
}

Graph copy_between(const TensorType& from, const TensorType& to) {
  Graph g;
  g.output(g.add(Opcode::Copy, {g.input(from)}, {}, {to})[0], to.strides);
  return g;
}

Graph look_up(std::int64_t ids, bool gradient) {
  Graph g;
  const ValueId first = g.input(planar({gradient ? ids : 19, 21}));
  const ValueId second = g.input(graph::contiguous({ids}, DType::Int64));
  g.outputs = gradient ? g.add(Opcode::EmbeddingGrad, {first, second}, {{"skip", Dims{2}}},
                               {planar({19, 21})})
                       : g.add(Opcode::Embedding, {first, second}, {}, {planar({ids, 21})});
  return g;
}

TEST_CASE("a bucket's matmul is right at any size, layout and tiling") {
  const int seed = GENERATE(from_range(seeds(42)));
  CAPTURE(seed);
  Draw draw{seed};
  const auto size = [&] {
    return draw.one_in(4) ? draw.one_of({2, 16, 65, 131}) : draw.between(2, 70);
  };
  const std::int64_t m = size();
  const std::int64_t n = size();
  const std::int64_t k = size();
  const LayoutOf layout_of = [&](Dims shape) {
    return draw.one_in(2) ? planar(std::move(shape)) : draw.strided(std::move(shape));
  };
  const std::int64_t epilogue = draw.one_of({0, 0, 1, 2, 3});
  const std::int64_t batch = draw.between(2, 5);
  const TensorType a = layout_of({batch, m, k});
  const std::int64_t kind = draw.between(0, 4);
  CAPTURE(kind);
  if (kind == 0) {
    check_bucket(matmul(planar({m, k}), layout_of({k, n}), epilogue, layout_of), setup_for(seed),
                 draw);
  } else if (kind == 1) {
    check_bucket(matmul(transposed(m, k), planar({k, n}), epilogue), setup_for(seed), draw);
  } else if (kind == 2) {
    check_bucket(matmul(planar({m, k}), transposed(k, n), epilogue), setup_for(seed), draw,
                 draw.one_in(2) ? "algorithm=dot swap=yes" : "");
  } else {
    const TensorType b = layout_of({draw.one_in(5) ? 1 : batch, k, n});
    check_bucket(matmul(a, b, epilogue, layout_of), setup_for(seed), draw);
  }
}

TEST_CASE("a weight gradient is right when its rows are fewer than the tasks that share them") {
  const int seed = GENERATE(from_range(seeds(4)));
  Draw draw{seed};
  const std::int64_t rows = draw.one_of({33, 65, 70});
  check_bucket(matmul(transposed(20, rows), planar({rows, 24})), host_setup(), draw,
               "depth_block=16 split=4");
}

TEST_CASE("a bucket's norms, softmax, copies and embeddings are right at any size and tiling") {
  const int seed = GENERATE(from_range(seeds(28)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t tokens = draw.between(2, 70);
  const std::int64_t width = draw.one_of({5, 32, 77});
  const LayoutOf layout_of = [&](Dims shape) { return draw.image(std::move(shape)); };
  const TensorType ids{DType::Int64, {3, tokens}, {0, 1}};
  const TensorType from = draw.strided({3, tokens, width});
  const std::vector<Graph> subgraphs{norm_block({3, tokens, width}),
                                     affine_gradients(7 * tokens, width),
                                     masked_softmax(tokens, layout_of),
                                     copy_between(from, draw.strided(from.shape)),
                                     copy_between(ids, graph::contiguous(ids.shape, DType::Int64)),
                                     look_up(tokens, false),
                                     look_up(tokens, true)};
  check_bucket(subgraphs[seed % subgraphs.size()], setup_for(seed), draw);
}

TEST_CASE("all sizes of a bucket have one key and one source, which are not the exact ones") {
  using Maker = std::function<Graph(std::int64_t)>;
  const std::vector<Maker> makers{
      [](std::int64_t n) { return matmul(planar({8 * n, 40}), transposed(40, 24), 2); },
      [](std::int64_t n) { return matmul(transposed(24, 8 * n), planar({8 * n, 40})); },
      [](std::int64_t n) { return matmul(planar({6, n, n}), planar({6, n, 32})); },
      [](std::int64_t n) {
        return matmul({DType::Float32, {8, 40}, {40 * n, 1}}, planar({40, 2}));
      },
      [](std::int64_t n) { return norm_block({8, n, 40}); },
      [](std::int64_t n) { return affine_gradients(8 * n, 40); },
      [](std::int64_t n) { return masked_softmax(n); },
      [](std::int64_t n) { return look_up(n, true); }};
  const compiler::Target target = host_setup().target;
  for (const Maker& make : makers) {
    std::set<std::string> keys;
    std::set<std::string> sources;
    for (const std::int64_t tokens : {44, 48, 64}) {
      const Graph exact = make(tokens);
      const Graph bucket = graph::bucket_of(exact).value().subgraph;
      keys.insert(graph::make_key(bucket, 2).text());
      CHECK_FALSE(keys.contains(graph::make_key(exact, 2).text()));
      CHECK(graph::from_json(graph::to_json(bucket)) == bucket);
      const search::Space space = compiler::KernelGenerator(bucket, target).space();
      sources.insert(
          compiler::KernelGenerator(bucket, target).generate(space.default_tiling()).body);
    }
    CAPTURE(keys);
    CHECK(keys.size() == 1);
    CHECK(sources.size() == 1);
  }
  CHECK_FALSE(graph::bucket_of(Conv{{2, 3, 8, 8}, {4, 3, 3, 3}}.subgraph(Opcode::Conv, planar)));
}

TEST_CASE("a bucket's convolution and its gradients are right") {
  const int seed = GENERATE(from_range(seeds(9)));
  CAPTURE(seed);
  Draw draw{seed};
  const bool depthwise = draw.one_in(4);
  const std::int64_t groups = depthwise ? draw.between(2, 40) : draw.one_of({1, 1, 2});
  const std::int64_t c = depthwise ? 1 : draw.between(1, 40);
  const std::int64_t height = draw.one_in(4) ? 1 : draw.between(2, 20);
  Conv conv{{draw.between(1, 3), groups * c, height, draw.between(9, 150 / height + 12)},
            {groups * (depthwise ? 1 : draw.between(1, 40)), c,
             height == 1 ? 1 : draw.between(1, 3), draw.between(1, 4)},
            {draw.between(1, 2), draw.between(1, 3)},
            {height == 1 ? 0 : draw.between(0, 2), draw.between(0, 2)},
            {1, draw.between(1, 2)}};
  conv.fit();
  const Opcode op = draw.one_in(2) ? Opcode::ConvWeightGrad : kConvOps.at(seed % 2);
  check_bucket(conv.subgraph(op, interleaved, draw.between(0, 3)), setup_for(seed), draw);
}

TEST_CASE("a bucket's weight gradient is right with Winograd's algorithm") {
  const int seed = GENERATE(from_range(seeds(4)));
  CAPTURE(seed);
  Draw draw{seed};
  const Dims dilation{draw.one_of({1, 1, 2}), draw.one_of({1, 1, 3})};
  const std::int64_t c = draw.between(2, 40);
  const Conv conv{{draw.between(1, 3), c, draw.between(2, 20), draw.between(2, 70)},
                  {draw.between(2, 40), c, 3, 3},
                  {1, 1},
                  dilation,
                  dilation};
  check_bucket(conv.subgraph(Opcode::ConvWeightGrad, interleaved), setup_for(seed), draw,
               "algorithm=winograd");
}

TEST_CASE("a bucket's pooling and its gradients are right") {
  const int seed = GENERATE(from_range(seeds(4)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t c = draw.between(1, 40);
  const Conv conv{{draw.between(1, 3), c, draw.between(6, 20), draw.between(6, 20)},
                  {c, 1, draw.between(2, 3), draw.between(2, 3)},
                  {draw.between(1, 3), draw.between(1, 2)},
                  {draw.between(0, 1), draw.between(0, 1)}};
  const std::array ops{Opcode::MaxPool, Opcode::MaxPoolGrad, Opcode::AvgPool, Opcode::AvgPoolGrad};
  check_bucket(pool_of(conv, ops.at(seed % 4), interleaved, draw.one_in(2), seed % 4 == 0),
               setup_for(seed), draw);
}

TEST_CASE("what a stride leaves over does not change a convolution's bucket") {
  for (const Opcode op : kConvOps) {
    std::set<std::string> keys;
    for (const std::int64_t size : {37, 50, 64}) {
      const Conv conv{{3, 4, size, 101 - size}, {5, 4, 3, 3}, {2, 2}, {1, 1}};
      const Graph bucket = graph::bucket_of(conv.subgraph(op, interleaved)).value().subgraph;
      keys.insert(graph::make_key(bucket, 2).text());
    }
    CHECK(keys.size() == 1);
  }
}

}  // namespace
}  // namespace aoe::test
