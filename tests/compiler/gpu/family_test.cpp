// Each family for GPUs against the reference, on OpenCL and on the mock CUDA driver.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "graph/analysis/separable.h"
#include "graph/operators.h"
#include "graph/quantization.h"
#include "tests/catch.h"
#include "tests/compiler/gpu/harness.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/samples.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using graph::Dims;
using graph::DType;
using graph::ValueId;

template <typename T>
void poke(graph::Inputs& inputs, std::size_t buffer, std::size_t first,
          const std::vector<T>& values) {
  std::memcpy(&inputs.buffers[buffer][first * sizeof(T)], values.data(), values.size() * sizeof(T));
}

search::Tiling tiling_with(const graph::Subgraph& g, const GpuHarness& harness,
                           const std::string& knobs) {
  const auto tiling =
      search::parse_tiling(compiler::KernelGenerator(g, harness.target).space(), knobs);
  REQUIRE(tiling);
  return tiling.value_or(search::Tiling{});
}

TEST_CASE("GPU matmuls on multiply-adds match the reference") {
  for (const int seed : seeds(15)) {
    Draw draw{seed};
    GpuHarness::for_seed(seed, 5).check_drawn(sample_matmul(draw, draw_float(draw)), draw,
                                              "algorithm=fma");
  }
}

TEST_CASE("GPU convolutions and their gradients match the reference") {
  for (const int seed : seeds(21)) {
    Draw draw{seed};
    GpuHarness::for_seed(seed, 7).check_drawn(
        sample_conv(draw, draw_float(draw), kConvOps[seed % 3]), draw);
  }
}

TEST_CASE("contractions on tensor cores match the reference") {
  for (const int seed : seeds(18)) {
    Draw draw{seed};
    const DType dtype = std::array{DType::Float16, DType::BFloat16, DType::Float32}.at(seed % 3);
    const graph::Subgraph g = seed % 2 == 0 ? sample_matmul(draw, dtype)
                                            : sample_conv(draw, dtype, kConvOps[seed / 6 % 3]);
    GpuHarness::cuda().check_drawn(g, draw,
                                   dtype == DType::Float32 ? "algorithm=tf32" : "algorithm=mma");
  }
}

TEST_CASE("fragments are exact in every orientation, through a deep pipeline") {
  const GpuHarness harness = GpuHarness::cuda();
  for (int turn = 0; turn < 8; ++turn) {
    const DType dtype = turn < 4 ? DType::Float16 : DType::Float32;
    const auto matrix = [&](const Dims& shape, bool transposed) {
      return graph::TensorType{dtype, shape, transposed ? Dims{1, shape[0]} : Dims{shape[1], 1}};
    };
    // With a float32 result, the products of float16 get the tolerance of float32.
    const graph::Subgraph g = matmul_of(matrix({40, 136}, turn % 2 == 0),
                                        matrix({136, 56}, turn / 2 % 2 == 0), 0, planar);
    const std::string knobs =
        " warps_down=2 warps_across=2 thread_rows=4 thread_columns=8 depth=32"
        " stages=4 copy=async split=1 resident_blocks=1";
    harness.check(g,
                  tiling_with(g, harness, (turn < 4 ? "algorithm=mma" : "algorithm=tf32") + knobs),
                  graph::sample_inputs(g, turn));
  }
}

TEST_CASE("regrouped lanes store whole vectors, and the emulator sees a pipeline's hazards") {
  const GpuHarness harness = GpuHarness::cuda();
  const LayoutOf halves = [](const Dims& shape) {
    return graph::contiguous(shape, DType::BFloat16);
  };
  const graph::Subgraph g = matmul_of(halves({24, 96}), halves({96, 72}), 2, halves);
  const search::Tiling tiling = tiling_with(
      g, harness,
      "algorithm=mma warps_down=2 warps_across=1 thread_rows=2 thread_columns=16 depth=16 "
      "stages=3 copy=async split=1 regroup=1");
  const graph::Inputs inputs = graph::sample_inputs(g, 1);
  harness.check(g, tiling, inputs);

  const compiler::Source source = compiler::KernelGenerator(g, harness.target).generate(tiling);
  CHECK(runtime::read_image(source.body).launch.buffers.back().alignment == 16);
  // Remove each synchronisation in turn. On a real GPU, the resulting race might go unnoticed.
  if (std::getenv("AOE_TEST_CUDA") != nullptr) return;
  const graph::Expected expected = graph::reference(g, inputs)[0];
  for (const auto& [right, wrong] : std::vector<std::pair<std::string, std::string>>{
           {"BARRIER();", ""}, {"await_copies(1)", "await_copies(2)"}, {".x4.trans", ".x4"}}) {
    INFO(right);
    compiler::Source broken = source;
    broken.body.replace(broken.body.find(right), right.size(), wrong);
    CHECK(graph::relative_error(g.type(g.outputs[0]),
                                harness.run(g, broken, inputs).outputs[0].data(),
                                expected) > expected.tolerance);
  }
}

TEST_CASE("outputs that may lie in each other's gaps are never copied to be aligned") {
  graph::Graph g;
  const ValueId x = g.input(planar({6, 8}));
  for (const Opcode op : {Opcode::Neg, Opcode::Abs}) g.output(g.add(op, {x}), {16, 1});
  const GpuHarness harness = GpuHarness::cuda();
  const search::Tiling tiling = tiling_with(g, harness, "vector=4");
  const runtime::Launch launch =
      runtime::read_image(compiler::KernelGenerator(g, harness.target).generate(tiling).body)
          .launch;
  CHECK(launch.buffers[0].alignment == 16);
  CHECK(launch.buffers[1].alignment == 4);
  harness.check(g, tiling, graph::sample_inputs(g, 1), 1);
}

TEST_CASE("GPU pooling and depthwise convolution match the reference") {
  for (const int seed : seeds(24)) {
    Draw draw{seed};
    GpuHarness::for_seed(seed, 7).check_drawn(sample_window(draw, seed), draw);
  }
}

TEST_CASE("GPU chains match the reference") {
  for (const int seed : seeds(30)) {
    Draw draw{seed};
    GpuHarness::for_seed(seed, 7).check_drawn(sample_chain(draw, seed), draw);
  }
}

TEST_CASE("GPU look-ups, argmax and cumsum match the reference") {
  for (const int seed : seeds(15)) {
    Draw draw{seed};
    GpuHarness::for_seed(seed, 4).check_drawn(sample_indexing(draw, seed), draw);
  }
}

TEST_CASE("GPU attention and its gradient match the reference") {
  for (const int seed : seeds(4)) {
    Draw draw{seed};
    const Dims q{draw.between(1, 2), 2, draw.between(2, 20), draw.one_of({5, 16})};
    const std::int64_t keys = draw.between(2, 24);
    const graph::Subgraph g = attention_of(q, keys, seed % 2 == 1, seed % 3 == 0, seed % 4 < 2,
                                           typed_layouts(draw, draw_float(draw)));
    GpuHarness::for_seed(seed, 7).check_drawn(g, draw);
  }
}

TEST_CASE("GPU attention takes groups of heads, and a past") {
  Draw draw{1};
  graph::Subgraph g = attention_of({2, 6, 3, 8}, 7, false, true, false, planar);
  g.nodes.back().attributes["causal"] = Dims{2};
  for (const std::size_t operand : {1, 2}) g.values[g.inputs[operand]].type = planar({2, 2, 7, 8});
  GpuHarness::cuda().check_drawn(g, draw);
}

TEST_CASE("every pointwise operator is right on a GPU, on floats and on integers") {
  for (const GpuHarness& harness : {GpuHarness::opencl(), GpuHarness::cuda()}) {
    for (const DType dtype : {DType::Float32, DType::Int64}) {
      graph::Graph g;
      const graph::TensorType type = graph::contiguous({301}, dtype);
      const std::vector operands{g.input(type), g.input(type), g.input(type), g.input(type)};
      const std::vector whole{Opcode::Add,       Opcode::Sub,     Opcode::Mul,   Opcode::Div,
                              Opcode::Neg,       Opcode::Abs,     Opcode::Pow,   Opcode::Fmod,
                              Opcode::Remainder, Opcode::Floor,   Opcode::Trunc, Opcode::Sign,
                              Opcode::Maximum,   Opcode::Minimum, Opcode::Where, Opcode::Ne,
                              Opcode::Le,        Opcode::Relu};
      for (const graph::Operator& row : graph::operators()) {
        if (graph::has_zero_point({row.opcode})) continue;
        if (!row.formula || (dtype == DType::Int64 && std::ranges::count(whole, row.opcode) == 0))
          continue;
        // Sample inputs are positive where a root or a logarithm reads them. Give those operators
        // their own operand, so that the others still see negative values.
        const bool positive = row.name.find("sqrt") != std::string_view::npos ||
                              row.name.starts_with("log") || row.opcode == Opcode::Pow;
        std::vector<ValueId> own(operands.begin(),
                                 operands.begin() + static_cast<std::ptrdiff_t>(row.arity));
        if (positive) own[0] = operands[3];
        g.output(g.add(row.opcode, own, {}, {type})[0], type.strides);
      }
      graph::Inputs inputs = graph::sample_inputs(g, 1);
      if (dtype == DType::Float32) {
        for (std::size_t i = 0; i < 301; ++i)
          poke<float>(inputs, 0, i, {static_cast<float>(i) / 32 - 4.7F});
        poke<float>(inputs, 0, 0, {NAN});
      }
      harness.check(g, tiling_with(g, harness, ""), inputs);
    }
    for (const DType dtype : {DType::Int8, DType::Uint8}) {
      const graph::Graph g = quantization_chain(dtype);
      graph::Inputs inputs = graph::sample_inputs(g, 1);
      poke<float>(inputs, 0, 0, {NAN, INFINITY, -INFINITY});
      harness.check(g, tiling_with(g, harness, ""), inputs);
    }
  }
}

TEST_CASE("NaN and ties follow PyTorch in a GPU's maxima") {
  const GpuHarness harness = GpuHarness::cuda();
  graph::Graph argmax;
  argmax.output(argmax.add(Opcode::Argmax, {argmax.input(planar({2, 4}))},
                           {{"axis", Dims{1}}, {"last", Dims{0}}}),
                {1, 1});
  for (const graph::Subgraph& g : {argmax, pool_of({{1, 1, 1, 8}, {1, 1, 1, 4}, {1, 4}},
                                                   Opcode::MaxPool, planar, false, true)}) {
    graph::Inputs inputs = graph::sample_inputs(g, 1);
    poke<float>(inputs, 0, 0, {1, NAN, 9, NAN, 2, 7, 7, 3});
    for (const char* knobs : {"lanes=1", "lanes=4"})
      harness.check(g, tiling_with(g, harness, knobs), inputs);
  }
}

TEST_CASE("a query whose keys are all masked attends to nothing on a GPU") {
  const GpuHarness harness = GpuHarness::cuda();
  const graph::Subgraph g = attention_of({1, 1, 3, 8}, 5, false, false, true, planar);
  graph::Inputs inputs = graph::sample_inputs(g, 1);
  poke(inputs, 3, 4, std::vector<float>(6, -INFINITY));
  harness.check(g, tiling_with(g, harness, ""), inputs);
}

TEST_CASE("a fill hides NaN scores on a GPU, with each kind of softmax") {
  const GpuHarness harness = GpuHarness::cuda();
  graph::Subgraph g = attention_of({1, 1, 3, 8}, 5, false, false, true, planar);
  g.nodes.back().attributes["fill"] = Dims{1};
  g.nodes.back().attributes["softmax"] = Dims{GENERATE(0, 1, 2)};
  graph::Inputs inputs = graph::sample_inputs(g, 1);
  // The first query does not see the last key, which is NaN. The second sees none, the third all.
  poke<float>(inputs, 1, 32, {NAN});
  poke(inputs, 3, 0, std::vector<float>(15, 0));
  poke(inputs, 3, 4, std::vector<float>(6, -INFINITY));
  harness.check(g, tiling_with(g, harness, ""), inputs);
}

TEST_CASE("an index out of range is a fault on a GPU, and reads nothing") {
  for (const int kind : {0, 3, 4}) {
    Draw draw{kind};
    const GpuHarness harness = GpuHarness::for_seed(kind, 5);
    const graph::Subgraph g = sample_indexing(draw, kind);
    graph::Inputs inputs = graph::sample_inputs(g, 1);
    poke<std::int32_t>(inputs, 1, 0, {1 << 28});
    CHECK(
        harness
            .run(g,
                 compiler::KernelGenerator(g, harness.target).generate(tiling_with(g, harness, "")),
                 inputs)
            .fault);
  }
}

TEST_CASE("a GPU takes a batch of over 65,535 matrices") {
  const GpuHarness harness = GpuHarness::opencl();
  const graph::Subgraph g = matmul_of(planar({66000, 2, 3}), planar({66000, 3, 2}), 0, planar);
  harness.check(g, tiling_with(g, harness, ""), graph::sample_inputs(g, 1));
}

TEST_CASE("a separable block runs on a GPU as its convolutions in turn") {
  graph::Graph g;
  ValueId x = g.input(interleaved({1, 8, 5, 5}));
  for (const std::int64_t size : {3, 1}) {
    const ValueId w = g.input(planar({8, size == 3 ? 1 : 8, size, size}), graph::Role::Constant);
    const graph::Attributes window{{"stride", Dims{1, 1}},
                                   {"pad", Dims{size / 2, size / 2}},
                                   {"dilation", Dims{1, 1}},
                                   {"groups", Dims{size == 3 ? 8 : 1}}};
    x = g.add(Opcode::Relu, g.add(Opcode::Conv, {x, w}, window, {interleaved({1, 8, 5, 5})}));
  }
  g.output(x, interleaved({1, 8, 5, 5}).strides);
  REQUIRE(graph::as_separable(g));
  Draw draw{1};
  GpuHarness::cuda().check_drawn(g, draw);
}

}  // namespace
}  // namespace aoe::test
