#include <cmath>
#include <cstring>

#include "compiler/generator.h"
#include "compiler/toolchain/compiler.h"
#include "graph/analysis/bucket.h"
#include "graph/composites.h"
#include "graph/operators.h"
#include "graph/quantization.h"
#include "graph/reference/reference.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

using namespace aoe;
using namespace aoe::graph;
using namespace aoe::test;

namespace {

template <typename T>
T pick(Draw& draw, const std::vector<T>& options) {
  return options[draw.random.below(options.size())];
}

Dims draw_shape(Draw& draw) {
  Dims dims(draw.one_of({1, 2, 2, 3, 3, 4}));
  do {
    for (auto& size : dims) size = draw.one_of({1, 2, 3, 7, 16, 17, 49, 64, 130, 1031});
  } while (contiguous(dims).elements() > 60000);
  return dims;
}

TensorType draw_layout(Draw& draw, const Dims& shape) {
  return draw.one_in(3) ? draw.strided(shape) : contiguous(shape);
}

ValueId draw_input(Draw& draw, Graph& g, const Dims& shape, DType dtype = DType::Float32) {
  Dims strides = draw_layout(draw, shape).strides;
  for (auto& stride : strides) stride = draw.one_in(12) ? 0 : stride;
  return g.input({dtype, shape, strides});
}

Graph random_chain(Draw& draw) {
  const Dims domain = draw_shape(draw);
  Dims axes;
  for (std::int64_t axis = 0; axis < std::ssize(domain); ++axis) {
    if (draw.one_in(2)) axes.push_back(axis);
  }
  Graph g;
  const auto operand = [&] {
    if (draw.one_in(6)) return g.scalar();
    Dims shape = domain;
    for (auto& size : shape) size = draw.one_in(3) ? 1 : size;
    if (draw.one_in(8)) return g.add(Opcode::Iota, {}, {{"axis", Dims{0}}}, {contiguous(shape)})[0];
    const DType dtype =
        draw.one_in(5) ? pick<DType>(draw, {DType::Int64, DType::Bool}) : DType::Float32;
    return draw_input(draw, g, shape, dtype);
  };
  std::vector full{draw_input(draw, g, domain)};
  std::vector<ValueId> results;
  for (auto steps = draw.one_of({1, 2, 4, 6}); steps > 0; --steps) {
    ValueId other = draw.one_in(3) ? pick(draw, full) : operand();
    if (!axes.empty() && draw.one_in(2)) {
      other = draw.one_in(3) ? g.add(Opcode::Amax, {full.back()}, {{"axes", axes}})
                             : mean(g, full.back(), axes);
      if (draw.one_in(2)) results.push_back(other);
    }
    const ValueId next = g.add(pick<Opcode>(draw, {Opcode::Add, Opcode::Mul, Opcode::Maximum}),
                               {full.back(), other});
    full.push_back(draw.one_in(3) ? g.add(Opcode::Tanh, {next}) : next);
    if (draw.one_in(5) || (steps == 1 && (results.empty() || !draw.one_in(4)))) {
      results.push_back(full.back());
    }
  }
  for (const ValueId id : results) g.output(id, draw_layout(draw, g.type(id).shape).strides);
  return g;
}

/// Runs the chain in place: each output overwrites the last unused input that has its type.
void check_in_place(const Graph& g, Draw& draw) {
  const compiler::Target target{target::host_chip(), static_cast<int>(draw.between(1, 4))};
  const compiler::Source source = compiler::KernelGenerator(g, target).generate(
      draw_tiling(compiler::KernelGenerator(g, target).space(), draw));
  INFO(source.header);
  Inputs inputs = sample_inputs(g, 1);
  const std::vector<Expected> expected = reference(g, inputs);
  const std::vector<ValueId> ids = buffer_values(g);
  std::vector<void*> buffers;
  buffers.reserve(ids.size());
  for (auto& buffer : inputs.buffers) buffers.push_back(buffer.data());
  std::vector<bool> taken(buffers.size());
  std::vector<std::vector<float>> fresh;
  for (const ValueId id : g.outputs) {
    buffers.push_back(fresh.emplace_back(g.type(id).span()).data());
    for (std::size_t i = taken.size(); i-- > 0;) {
      if (taken[i] || g.type(ids[i]) != g.type(id)) continue;
      taken[i] = true;
      buffers.back() = buffers[i];
      break;
    }
  }
  toolchain::compile_kernel(source.text())
      .run(buffers.data(), inputs.scalars.data(), {runtime::Pool::Tbb, 2});
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CHECK(relative_error(g.type(g.outputs[i]), buffers[taken.size() + i], expected[i]) <=
          expected[i].tolerance);
  }
}

void mark_outputs(Graph& g, const std::vector<ValueId>& ids) {
  for (const ValueId id : ids) g.output(id, g.type(id).strides);
}

void fill(std::vector<std::byte>& buffer, const std::vector<float>& pattern) {
  for (std::size_t i = 0; i < buffer.size() / sizeof(float); ++i) {
    std::memcpy(&buffer[i * sizeof(float)], &pattern[i % pattern.size()], sizeof(float));
  }
}

}  // namespace

TEST_CASE("random chains, layouts and tilings match the reference") {
  const int seed = GENERATE(from_range(seeds(36)));
  INFO("seed " << seed);
  Draw draw(seed);
  const Graph g = random_chain(draw);
  if (draw.one_in(5)) {
    check_default(g, setup_for(seed));
  } else if (draw.one_in(4)) {
    check_in_place(g, draw);
  } else {
    check_drawn(g, setup_for(seed), draw);
  }
}

TEST_CASE("batch norm updates its statistics in place, in both layouts") {
  const int seed = GENERATE(from_range(seeds(8)));
  Draw draw(seed);
  const Dims shape{draw.one_of({3, 8}), draw.one_of({3, 20, 64}), 7, draw.one_of({7, 30})};
  Graph g;
  const ValueId x = g.input(seed % 2 == 0 ? contiguous(shape) : channels_last(shape));
  const auto channels = [&] { return g.input(contiguous({1, shape[1], 1, 1})); };
  const Normalized norm = batch_norm(g, x, {channels(), channels()}, g.scalar());
  const RunningStats next = update_running_stats(g, norm, {channels(), channels()}, g.scalar());
  mark_outputs(g, {norm.y, next.variance, next.mean, norm.moments.mean, norm.moments.rstd});
  check_in_place(g, draw);
}

TEST_CASE("softmax and cross-entropy match the reference") {
  const int seed = GENERATE(from_range(seeds(8)));
  Draw draw(seed);
  const Dims shape{13, draw.one_of({10, 100, 1000}), draw.one_of({1, 21})};
  Graph g;
  const ValueId x = g.input(contiguous(shape));
  const LossTargets targets{
      g.input(contiguous({13, 1, shape[2]}, DType::Int64)), {}, 3, LossReduction::None};
  if (seed % 2 == 0) {
    mark_outputs(g, {softmax(g, x, 1)});
  } else {
    mark_outputs(g, {nll_loss(g, log_softmax(g, x, 1), targets).loss});
  }
  check_drawn(g, setup_for(seed), draw);
}

TEST_CASE("layout changes match the reference") {
  const int seed = GENERATE(from_range(seeds(4)));
  Draw draw(seed);
  const Dims shape{2, draw.one_of({3, 70}), 9, draw.one_of({5, 33})};
  const bool forth = draw.one_in(2);
  Graph g;
  const ValueId y =
      g.add(Opcode::Copy, {g.input(forth ? contiguous(shape) : channels_last(shape))});
  g.output(y, (forth ? channels_last(shape) : contiguous(shape)).strides);
  check_drawn(g, setup_for(seed), draw);
}

TEST_CASE("every pointwise operator matches the reference, at NaN too") {
  Graph g;
  const std::vector in{g.input(contiguous({203})), g.input(contiguous({203})), g.constant(-1),
                       g.constant(2)};
  for (const Operator& row : operators()) {
    if (row.formula && !graph::has_zero_point({row.opcode}))
      mark_outputs(g, {g.add(row.opcode, {in.begin(), in.begin() + row.arity})});
  }
  Inputs inputs = sample_inputs(g, 1);
  fill(inputs.buffers[0], {NAN, 1, NAN, -2, 0, 3.5, -3.5, 0.25, -0.75, 7});
  check_default(g, host_setup(), inputs);
}

TEST_CASE("every pointwise operator of quantisation matches the reference, at NaN too") {
  const Graph g = quantization_chain(GENERATE(DType::Int8, DType::Uint8));
  Inputs inputs = sample_inputs(g, 1);
  check_default(g, host_setup(), inputs);
  fill(inputs.buffers[0], {NAN, INFINITY, -INFINITY, 3e38, -3e38, 0, -0.0F});
  check_default(g, host_setup(), inputs);
}

TEST_CASE("dynamic quantisation matches the reference when its zero point is a tie") {
  Graph g;
  const ValueId x = g.input(contiguous({40003}));
  const auto most = [&](ValueId id) { return g.add(Opcode::Amax, {id}, {{"axes", Dims{0}}}); };
  const ValueId below = most(g.add(Opcode::Neg, {x}));
  const ValueId scale = g.add(Opcode::Div, {g.add(Opcode::Add, {most(x), below}), g.constant(255)});
  const ValueId zero = quantize(g, below, scale, g.input(contiguous({}, DType::Uint8)));
  mark_outputs(g, {scale, zero, quantize(g, x, scale, zero)});
  Inputs inputs = sample_inputs(g, 1);
  inputs.buffers[1] = {std::byte{0}};
  check_default(g, host_setup(), inputs);
}

TEST_CASE("a maximum keeps NaN, and a softmax ignores masked scores") {
  Graph g;
  const ValueId x = g.input(contiguous({4, 3}));
  mark_outputs(g, {g.add(Opcode::Amax, {x}, {{"axes", Dims{1}}}), softmax(g, x, 1)});
  Inputs inputs = sample_inputs(g, 1);
  fill(inputs.buffers[0],
       {1, NAN, 2, -INFINITY, -5, -6, -INFINITY, -INFINITY, -INFINITY, 500, 0, 499});
  check_default(g, host_setup(), inputs);
}

TEST_CASE("a sum of seven million equal terms does not drift") {
  Graph g;
  mark_outputs(g, {sum(g, g.input(contiguous({7200001})), {0})});
  Inputs inputs = sample_inputs(g, 1);
  fill(inputs.buffers[0], {0.1F});
  check_default(g, host_setup(), inputs);
}

TEST_CASE("the variance of values far from zero is right") {
  Graph g;
  const ValueId x = g.input(contiguous({5, 3000}));
  mark_outputs(g, {layer_norm(g, x, {1}, {}, g.constant(0)).moments.rstd});
  const compiler::Target target{target::host_chip(), 2};
  Inputs inputs = sample_inputs(g, 1);
  fill(inputs.buffers[0], {10000, 10002});
  std::vector<float> rstd(5);
  const std::vector<void*> buffers{inputs.buffers[0].data(), rstd.data()};

  toolchain::compile_kernel(default_source(g, target).text()).run(buffers.data(), nullptr, {});
  CHECK(rstd[4] == Approx(1).epsilon(1e-4));
}

TEST_CASE("layer norm turns a constant row of large values into zeros") {
  constexpr std::size_t kWidth = 387;
  Graph g;
  const ValueId x = g.input(contiguous({1, kWidth}));
  mark_outputs(g, {layer_norm(g, x, {1}, {}, g.constant(1e-5)).y});
  const compiler::Target target{target::host_chip(), 1};

  const runtime::Kernel kernel = toolchain::compile_kernel(default_source(g, target).text());
  for (const float value : {1000.1F, 1234.567F, -98765.4F}) {
    std::vector<float> row(kWidth, value);
    std::vector<float> result(kWidth);
    const std::vector<void*> buffers{row.data(), result.data()};
    kernel.run(buffers.data(), nullptr, {});
    CHECK(result.back() == Approx(0).margin(1e-5));
  }
}

TEST_CASE("a single pass finds the variance of columns far from zero") {
  constexpr std::int64_t kRows = 20001;
  constexpr std::int64_t kColumns = 100;
  const float first = GENERATE(10001.0F, 9000.0F);
  Graph g;
  const ValueId x = g.input(contiguous({kRows, kColumns}));
  mark_outputs(g, {batch_norm(g, x, {}, g.constant(0)).variance});
  std::vector<float> data(kRows * kColumns, first);
  for (std::int64_t i = kColumns; i < kRows * kColumns; ++i) {
    data[i] = i < (kRows / 2 + 1) * kColumns ? 10000 : 10002;
  }
  const compiler::Target target{target::host_chip(), 3};
  const search::Space space = compiler::KernelGenerator(g, target).space();
  const search::Tiling tiling = search::refit_tiling(space, "parts=3 band=32");
  REQUIRE_THAT(search::format_tiling(space, tiling), mentions("band=32"));
  std::vector<float> variance(kColumns);
  const std::vector<void*> buffers{data.data(), variance.data()};
  toolchain::compile_kernel(compiler::KernelGenerator(g, target).generate(tiling).text())
      .run(buffers.data(), nullptr, {});
  const double off = first - 10001;
  CHECK(variance.back() == Approx((1 + off * off / kRows) * (kRows - 1) / kRows).epsilon(1e-4));
}

TEST_CASE("batch norm and its gradient match the reference in bands") {
  const int seed = GENERATE(from_range(seeds(6)));
  Draw draw(seed);
  const Dims shape{3, draw.one_of({3, 24, 100, 530}), 7, draw.one_of({1, 7, 30})};
  Graph g;
  const auto image = [&] { return g.input(channels_last(shape)); };
  const auto channels = [&] { return g.input(contiguous({1, shape[1], 1, 1})); };
  const ValueId x = image();
  if (seed % 2 == 0) {
    const Normalized norm = batch_norm(g, x, {channels(), channels()}, g.scalar());
    mark_outputs(g, {norm.y, norm.moments.mean, norm.moments.rstd});
  } else {
    const BatchNormGradients d = batch_norm_backward(g, image(), x, {}, {channels(), channels()});
    mark_outputs(g, {d.x, d.affine.weight, d.affine.bias});
  }
  const Setup setup = setup_for(seed);
  const search::Tiling tiling = search::refit_tiling(
      compiler::KernelGenerator(g, setup.target).space(), "parts=2 band=8 jam=2 prefetch=ahead");
  check_kernel(g, setup, tiling, sample_inputs(g, 1));
}

TEST_CASE("a small chain is one task, and a graph of two chains is refused") {
  Graph g;
  const ValueId x = g.input(contiguous({64, 10}));
  mark_outputs(g, {sum(g, x, {0})});
  const search::Space space = compiler::KernelGenerator(g, {target::host_chip(), 8}).space();
  CHECK_THAT(search::format_tiling(space, space.default_tiling()), mentions("blocks=1 parts=1 "));
  mark_outputs(g, {sum(g, x, {1})});
  CHECK_THAT(compiler::unsupported(g).value_or(""), mentions("two sets of axes"));
}

TEST_CASE("random chains are right on the kernels of their buckets") {
  const int seed = GENERATE(from_range(seeds(24)));
  CAPTURE(seed);
  Draw draw{seed};
  Graph chain = random_chain(draw);
  while (!bucket_of(chain)) chain = random_chain(draw);
  check_bucket(chain, setup_for(seed), draw);
}
