// Kernels that work on bytes. The samples keep every epilogue exact, so no result may differ.
#include <algorithm>

#include "graph/quantization.h"
#include "tests/catch.h"
#include "tests/compiler/cpu/dot_setup.h"

namespace aoe::test {
namespace {

using graph::DType;
using graph::Opcode;
using graph::ValueId;

constexpr int kFirstAmxSeed = 1'000'000;

/// `count` seeds for vector registers, and a third as many for AMX.
std::vector<int> seeds_with_amx(int count) {
  std::vector<int> all = seeds(count);
  for (const int seed : seeds(count / 3)) all.push_back(kFirstAmxSeed + seed);
  return all;
}

Setup integer_setup(int seed) { return seed >= kFirstAmxSeed ? amx_setup(seed) : dot_setup(seed); }

/// Builds a random subgraph around one operator on bytes.
class ByteGraph {
 public:
  explicit ByteGraph(Draw& draw, bool dense_images = false)
      : draw_(draw), dense_images_(dense_images) {}

  DType any_bytes() { return draw_.one_in(3) ? DType::Int8 : DType::Uint8; }
  ValueId input(graph::TensorType type, DType dtype, bool constant = false) {
    type.dtype = dtype;
    return graph_.input(type, constant ? graph::Role::Constant : graph::Role::Tensor);
  }
  ValueId parameter(const graph::Dims& shape, DType dtype) {
    return input(graph::contiguous(shape), dtype, !draw_.one_in(5));
  }
  graph::TensorType layout(const graph::Dims& shape, bool is_image) {
    if (is_image && dense_images_) return graph::channels_last(shape);
    if (draw_.one_in(4)) return draw_.strided(shape);
    if (is_image && shape[1] < 4) return graph::contiguous(shape);
    return is_image ? graph::channels_last(shape) : graph::contiguous(shape);
  }

  graph::Subgraph product(Opcode op, const graph::Dims& a, const graph::Dims& b,
                          const graph::Dims& result, graph::Attributes attributes) {
    const bool is_image = op == Opcode::IntegerConv;
    const DType a_dtype = any_bytes();
    const DType b_dtype = draw_.one_in(3) ? DType::Uint8 : DType::Int8;
    graph::Dims by_column(result.size(), 1);
    const std::size_t axis = is_image ? 1 : result.size() - 1;
    by_column[axis] = result[axis];
    graph::Dims by_row = result;
    by_row[axis] = 1;
    std::vector<ValueId> operands{input(layout(a, is_image), a_dtype)};
    operands.push_back(input(draw_.strided(b), b_dtype, !draw_.one_in(4)));
    operands.push_back(parameter(!is_image && draw_.one_in(3) ? by_row : graph::Dims{}, a_dtype));
    if (draw_.one_in(3))
      operands.push_back(parameter(draw_.one_in(2) ? by_column : graph::Dims{}, b_dtype));
    if (draw_.one_in(2)) {
      attributes["bits"] = graph::Dims{7};
    } else if (draw_.one_in(2)) {
      attributes["outliers"] = graph::Dims{1};
    }
    ValueId y = graph_.add(op, operands, attributes, {graph::contiguous(result, DType::Int32)})[0];
    if (draw_.one_in(4)) return finish(y, is_image);
    y = graph_.add(Opcode::Mul, {y, parameter(by_column, DType::Float32)});
    y = graph_.add(Opcode::Add, {y, parameter(by_column, DType::Float32)});
    return finish(requantized(y, is_image), is_image);
  }

  graph::Subgraph pooling(Opcode op, const graph::Dims& image, const graph::Dims& result,
                          const graph::Attributes& attributes) {
    const DType dtype = any_bytes();
    ValueId y = graph_.add(op, {input(layout(image, true), dtype)}, attributes,
                           {graph::contiguous(result)})[0];
    const ValueId scale = parameter({}, DType::Float32);
    y = graph::dequantize(graph_, y, scale, parameter({}, dtype));
    // An average is not exact.
    return finish(op == Opcode::MaxPool ? requantized(y, true) : y, true);
  }

 private:
  /// Zero to two quantisers, with a residual between them.
  ValueId requantized(ValueId y, bool is_image) {
    const bool in_steps = draw_.one_in(2);
    for (std::int64_t left = draw_.between(0, 2); left > 0; --left) {
      const ValueId scale = in_steps ? graph_.constant(1) : parameter({}, DType::Float32);
      const ValueId zero = parameter({}, any_bytes());
      y = graph::quantize(graph_, y, scale, zero);
      if (left == 1) break;
      const DType dtype = any_bytes();
      y = graph_.add(Opcode::AddDequantized,
                     {graph::dequantize(graph_, y, scale, zero),
                      input(layout(graph::Dims{graph_.type(y).shape}, is_image), dtype),
                      parameter({}, DType::Float32), parameter({}, dtype)});
    }
    return y;
  }

  graph::Subgraph finish(ValueId y, bool is_image) {
    graph_.output(y, layout(graph_.type(y).shape, is_image).strides);
    return graph_;
  }

  Draw& draw_;
  bool dense_images_;
  graph::Subgraph graph_;
};

struct RandomWindow {
  RandomWindow(Draw& draw, std::int64_t channels, std::int64_t filters, bool pools)
      : image{draw.between(1, 2), channels}, result{image[0], filters} {
    graph::Dims stride;
    graph::Dims dilation;
    graph::Dims pad;
    for (int axis = 0; axis < 2; ++axis) {
      taps.push_back(draw.one_of({1, 1, 2, 3, 3, 5, axis == 0 ? 3 : 11}));
      stride.push_back(draw.one_of({1, 1, 2, 3}));
      dilation.push_back(pools ? 1 : draw.one_of({1, 1, 1, 2}));
      pad.push_back(draw.between(0, taps.back() / 2));
      const std::int64_t reach = (taps.back() - 1) * dilation.back();
      image.push_back(reach + draw.between(1, channels < 4 && axis == 1 ? 50 : 12));
      result.push_back((image.back() + 2 * pad.back() - reach - 1) / stride.back() + 1);
    }
    attributes = {{"stride", stride}, {"dilation", dilation}, {"pad", pad}};
  }

  /// The same window on an image of another batch, height and width. Further padding at the end
  /// gives it `overhang` more pixels.
  [[nodiscard]] RandomWindow resized(const graph::Dims& sizes, std::int64_t overhang) const {
    RandomWindow other = *this;
    other.image[0] = other.result[0] = sizes[0];
    const graph::Node node{.attributes = attributes};
    for (const std::size_t axis : {0, 1}) {
      const std::int64_t reach = (taps[axis] - 1) * node.ints("dilation")[axis];
      const std::int64_t pad = node.ints("pad")[axis];
      other.image[2 + axis] = sizes[1 + axis] + std::max<std::int64_t>(reach - 2 * pad, 0);
      other.result[2 + axis] =
          (other.image[2 + axis] + 2 * pad + overhang - reach - 1) / node.ints("stride")[axis] + 1;
    }
    return other;
  }

  graph::Dims image;
  graph::Dims result;
  graph::Dims taps;
  graph::Attributes attributes;
};

void check_exactly(const graph::Subgraph& subgraph, const Setup& setup,
                   const search::Tiling& tiling, const graph::Inputs& inputs) {
  const compiler::KernelGenerator generator{subgraph, setup.target};
  INFO(generator.generate(tiling).header << setup.target.chip.soc_version << " by "
                                         << setup.compiler);
  const auto buffers = run_kernel(subgraph, setup, tiling, inputs);
  if (buffers.empty()) return;
  graph::Expected expected = graph::reference(subgraph, inputs)[0];
  expected.allowed_mismatches = 0;
  CHECK(graph::relative_error(subgraph.type(subgraph.outputs[0]), buffers.back().data(),
                              expected) <= 1e-6);
}

void check_exactly(const graph::Subgraph& subgraph, int seed, Draw& draw) {
  const Setup setup = integer_setup(seed);
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  const bool on_amx = seed >= kFirstAmxSeed && space.knobs[0].name == "instruction";
  check_exactly(subgraph, setup,
                draw.one_in(4) && !on_amx
                    ? space.default_tiling()
                    : draw_tiling(space, draw, on_amx ? "instruction=amx" : ""),
                graph::sample_inputs(subgraph, seed));
}

TEST_CASE("integer matmuls are exact") {
  const int seed = GENERATE(from_range(seeds_with_amx(32)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t batch = draw.one_of({1, 1, 3});
  const std::int64_t rows = draw.between(1, 40);
  const std::int64_t depth = draw.one_in(2) ? 8 * draw.between(1, 30) : draw.between(1, 90);
  const std::int64_t columns = draw.between(1, 150);
  const graph::Dims b{draw.one_in(2) ? 1 : batch, depth, columns};
  const graph::Dims a{b[0] > 1 && draw.one_in(2) ? 1 : batch, rows, depth};
  check_exactly(ByteGraph(draw).product(Opcode::IntegerMatmul, a, b, {batch, rows, columns}, {}),
                seed, draw);
}

TEST_CASE("integer convolutions are exact, and pad with the zero point") {
  const int seed = GENERATE(from_range(seeds_with_amx(48)));
  CAPTURE(seed);
  Draw draw{seed};
  const bool depthwise = draw.one_in(3) && seed < kFirstAmxSeed;
  const std::int64_t groups = depthwise ? draw.between(2, 80) : draw.one_of({1, 1, 1, 2, 3});
  const std::int64_t channels = depthwise ? 1 : draw.one_of({1, 3, 3, 5, 8, 16, 24});
  const std::int64_t filters = groups * (depthwise ? 1 : draw.between(1, 40));
  RandomWindow window{draw, groups * channels, filters, false};
  window.attributes["groups"] = graph::Dims{groups};
  check_exactly(ByteGraph(draw).product(Opcode::IntegerConv, window.image,
                                        {filters, channels, window.taps[0], window.taps[1]},
                                        window.result, window.attributes),
                seed, draw);
}

TEST_CASE("16-bit sums are exact with any number of 8-bit weights") {
  const int seed = GENERATE(from_range(seeds(6)));
  CAPTURE(seed);
  Draw draw{seed};
  const Setup setup = setup_for(1);
  if (!setup.target.chip.has(target::Feature::Avx2)) return;
  RandomWindow window{draw, 24, 20, false};
  window.attributes["groups"] = graph::Dims{1};
  graph::Subgraph subgraph = ByteGraph(draw).product(Opcode::IntegerConv, window.image,
                                                     {20, 24, window.taps[0], window.taps[1]},
                                                     window.result, window.attributes);
  subgraph.nodes[0].attributes.erase("bits");
  subgraph.nodes[0].attributes["outliers"] = graph::Dims{1};
  graph::Inputs inputs = graph::sample_inputs(subgraph, seed);
  for (std::byte& weight : inputs.buffers[1]) {
    if (draw.one_in(seed % 2 == 0 ? 8 : 40)) weight = static_cast<std::byte>(draw.random.bits());
  }
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  check_exactly(subgraph, setup, draw_tiling(space, draw, "instruction=short_sums"), inputs);
}

TEST_CASE("pooling reads bytes") {
  const int seed = GENERATE(from_range(seeds(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t channels = draw.between(1, 70);
  RandomWindow window{draw, channels, channels, true};
  window.attributes["size"] = window.taps;
  const Opcode op = draw.one_in(2) ? Opcode::MaxPool : Opcode::AvgPool;
  if (op == Opcode::AvgPool) window.attributes["counted"] = graph::Dims(4, 0);
  check_exactly(ByteGraph(draw).pooling(op, window.image, window.result, window.attributes), seed,
                draw);
}

/// Keeps the sizes that `open` names, and gives the others their typical values.
graph::Dims with_fixed(graph::Dims sizes, const graph::Dims& typical, std::int64_t open) {
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if ((open >> i & 1) == 0) sizes[i] = typical[i];
  }
  return sizes;
}

TEST_CASE("integer matmuls take any batch, rows, depth and columns") {
  const int seed = GENERATE(from_range(seeds_with_amx(12)));
  CAPTURE(seed);
  Draw draw{seed};
  const std::int64_t open = draw.one_of({0b0010, 0b0011, 0b0011, 0b1011, 0b0111, 0b1111});
  const graph::Dims typical{draw.between(1, 2), draw.between(2, 40), draw.one_of({13, 32, 64}),
                            draw.between(1, 70)};
  const bool batched_weights = draw.one_in(2);
  const auto make = [&](const graph::Dims& given) {
    const graph::Dims n = with_fixed(given, typical, open);
    Draw same{seed};
    return ByteGraph(same).product(Opcode::IntegerMatmul, {n[0], n[1], n[2]},
                                   {batched_weights ? n[0] : 1, n[2], n[3]}, {n[0], n[1], n[3]},
                                   {});
  };
  check_open(make, typical, {{1, 1, 1, 1}, {3, 5, 0, 33}, {2, 19, 70, 7}, {1, 131, 9, 150}},
             integer_setup(seed), draw, seed >= kFirstAmxSeed ? "instruction=amx" : "");
}

TEST_CASE("convolutions and poolings of bytes take any batch, height and width") {
  const int seed = GENERATE(from_range(seeds_with_amx(18)));
  CAPTURE(seed);
  Draw draw{seed};
  const bool on_amx = seed >= kFirstAmxSeed;
  const bool pools = !on_amx && draw.one_in(4);
  const bool depthwise = pools || (!on_amx && draw.one_in(3));
  const std::int64_t groups = depthwise ? draw.between(2, 40) : draw.one_of({1, 1, 2});
  const std::int64_t channels = depthwise ? 1 : draw.one_of({3, 8, 8, 16});
  const std::int64_t filters = groups * (depthwise ? 1 : draw.between(1, 40));
  RandomWindow window{draw, groups * channels, filters, pools};
  if (!depthwise && draw.one_in(3)) {
    window.taps = {1, 1};
    window.attributes["pad"] = graph::Dims{0, 0};
    if (!draw.one_in(3)) window.attributes["stride"] = graph::Dims{1, 1};
  }
  const Opcode pooling = draw.one_in(2) ? Opcode::MaxPool : Opcode::AvgPool;
  if (!pools) window.attributes["groups"] = graph::Dims{groups};
  if (pools) window.attributes["size"] = window.taps;
  if (pools && pooling == Opcode::AvgPool) window.attributes["counted"] = graph::Dims(4, 0);
  const std::int64_t overhang = !pools && draw.one_in(4) ? 1 : 0;
  const std::int64_t open = draw.one_of({0b001, 0b100, 0b110, 0b111, 0b111});
  const graph::Dims typical{draw.between(1, 2), draw.between(1, 9), draw.between(1, 20)};
  const auto make = [&](const graph::Dims& given) {
    const RandomWindow w = window.resized(with_fixed(given, typical, open), overhang);
    Draw same{seed};
    ByteGraph graph{same, true};
    if (pools) return graph.pooling(pooling, w.image, w.result, w.attributes);
    return graph.product(Opcode::IntegerConv, w.image, {filters, channels, w.taps[0], w.taps[1]},
                         w.result, w.attributes);
  };
  check_open(make, typical, {{1, 1, 1}, {3, 4, 1}, {1, 2, 37}, {2, 13, 10}}, integer_setup(seed),
             draw, on_amx ? "instruction=amx" : "");
}

TEST_CASE("no instruction saturates or wraps on the largest bytes and weights") {
  const int seed = GENERATE(1, 3, 5, 7, +kFirstAmxSeed);
  const std::int64_t bits = GENERATE(7, 8);
  const Setup setup = integer_setup(seed);
  constexpr std::int64_t kDepth = 64;
  constexpr std::int64_t kColumns = 32;
  graph::Subgraph subgraph;
  const ValueId a = subgraph.input(graph::contiguous({4, kDepth}, DType::Uint8));
  const ValueId b = subgraph.input(graph::contiguous({kDepth, kColumns}, DType::Int8));
  const ValueId zero = subgraph.input(graph::contiguous({}, DType::Uint8));
  graph::Attributes attributes;
  attributes[bits == 7 ? "bits" : "outliers"] = graph::Dims{bits == 7 ? 7 : 1};
  subgraph.outputs = subgraph.add(Opcode::IntegerMatmul, {a, b, zero}, attributes,
                                  {graph::contiguous({4, kColumns}, DType::Int32)});
  // The first columns have the extremes. The others fill a 16-bit run of four passes exactly.
  const auto [least, most] = graph::weight_range(DType::Int8, bits);
  graph::Inputs inputs = graph::sample_inputs(subgraph, 1);
  for (std::int64_t i = 0; i < kDepth * kColumns; ++i) {
    const std::int64_t size = i % kColumns < 8 ? 1 : 4;
    inputs.buffers[1][i] = static_cast<std::byte>((i % 2 == 0 ? least : most) / size);
  }
  std::fill_n(inputs.buffers[0].begin(), kDepth, std::byte{255});
  std::fill_n(inputs.buffers[0].begin() + kDepth, kDepth, std::byte{0});
  const search::Space space = compiler::KernelGenerator(subgraph, setup.target).space();
  for (const std::string& name : space.knobs[0].labels) {
    const auto tiling = search::parse_tiling(space, "instruction=" + name + " rows=4 vectors=1");
    REQUIRE(tiling);
    check_exactly(subgraph, setup, *tiling, inputs);
  }
}

}  // namespace
}  // namespace aoe::test
