#include <cmath>
#include <cstring>
#include <random>

#include "converter/precision/layer_errors.h"
#include "converter/precision/precision.h"
#include "graph/analysis/arithmetic.h"
#include "graph/reference/reference.h"
#include "graph/view.h"
#include "tests/catch.h"
#include "tests/graph/networks.h"
#include "tests/temp_folder.h"

namespace aoe::precision {
namespace {

using graph::contiguous;
using graph::Dims;
using graph::Opcode;
using graph::ValueId;

std::vector<char> normal_floats(std::int64_t count, float deviation, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, deviation)(random);
  std::vector<char> bytes(values.size() * sizeof(float));
  std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

/// Gives the graph random weights, and names its products "0", "1" and so on.
graph::Model model_of(graph::Graph graph, ValueId result) {
  std::mt19937 random(1);
  graph.outputs = {result};
  graph::Model model{.output_names = {"y"}};
  for (const ValueId id : graph.inputs) {
    model.input_names.push_back(std::to_string(id));
    const auto data =
        std::make_shared<std::vector<char>>(normal_floats(graph.type(id).elements(), 0.2F, random));
    const bool given = graph.values[id].role == graph::Role::Tensor;
    model.weights.push_back(given ? nullptr : std::shared_ptr<const char>(data, data->data()));
  }
  for (const graph::Node& node : graph.nodes) {
    if (kind_of(node) != graph::OpKind::Contraction) continue;
    model.source_nodes.push_back({std::to_string(model.source_nodes.size()), node.outputs});
  }
  model.graph = std::move(graph);
  return model;
}

/// A folded norm, max pooling, a residual addition, a depthwise layer, groups and a concat.
graph::Model convolutional_model() {
  graph::Network net;
  const auto relu = [&](ValueId x) { return net.add(Opcode::Relu, {x}); };
  const auto pool = [&](ValueId x, std::int64_t stride) {
    const graph::Attributes window{{"size", Dims{2, 2}},
                                   {"stride", Dims{stride, stride}},
                                   {"dilation", Dims{1, 1}},
                                   {"pad", Dims{0, 0}}};
    return net.add(Opcode::MaxPool, {x}, window, {contiguous({1, 8, 6, 6})}).front();
  };
  const ValueId stem = net.conv(net.input(contiguous({1, 3, 12, 12})), 8, 3);
  const ValueId x = pool(relu(net.add(Opcode::Mul, {stem, net.weight({1, 8, 1, 1})})), 2);
  const ValueId sum = relu(net.add(Opcode::Add, {net.conv(x, 8, 3, 8), x}));
  const ValueId joined = concat(net, {relu(net.conv(sum, 4, 1)), net.conv(sum, 4, 3, 2)}, 1);
  const ValueId y = net.add(Opcode::Add, {net.conv(joined, 8, 1), pool(joined, 1)});
  return model_of(net, y);
}

/// Two matmuls on a tensor of rank 3. The first has a bias, and a last block of 8 terms.
graph::Model matmul_model(std::int64_t rows) {
  graph::Network net;
  const ValueId x = reshape(net, net.input(contiguous({1, rows, 72})), {rows, 72});
  const ValueId first = net.add(Opcode::Matmul, {x, transpose(net, net.weight({64, 72}))});
  const ValueId hidden =
      net.add(Opcode::Gelu, {net.add(Opcode::Add, {first, net.weight({1, 64})})});
  const ValueId y = net.add(Opcode::Matmul, {hidden, net.weight({64, 64})});
  return model_of(net, y);
}

/// A calibrated model, and one more sample that the float64 reference runs.
class Calibrated {
 public:
  explicit Calibrated(const graph::Model& model)
      : network(find_layers(fold_model(model, {}, 2))),
        samples(draw_samples(model)),
        quantizer(network, calibrate(network, std::span(samples).subspan(1), compiler(), {})),
        original_(model) {}

  static ModelCompiler& compiler() {
    static const TempFolder folder;
    support::Environment environment = support::read_environment();
    environment.cache_home = folder.path();
    static ModelCompiler shared({target::host_chip(), 2}, 2, {.folder = folder.path() / "bank"},
                                environment);
    return shared;
  }

  [[nodiscard]] Mixture all(Format format) const {
    return {std::vector(network.layers.size(), format),
            std::vector(network.activations.size(), true)};
  }
  graph::Model build(const Mixture& mixture) {
    quantizer.round_weights_for(mixture, {});
    return quantizer.build(mixture);
  }
  double error_of(const Mixture& mixture) {
    const graph::Model model = build(mixture);
    return graph::relative_error(model.graph.type(model.graph.outputs[0]),
                                 graph::evaluate(model.graph, inputs_of(model))[0].data(),
                                 graph::reference(original_.graph, inputs_of(original_))[0]);
  }

  LayerGraph network;
  std::vector<Sample> samples;
  Quantizer quantizer;

 private:
  static std::vector<Sample> draw_samples(const graph::Model& model) {
    std::mt19937 random(2);
    const graph::TensorType& type = model.graph.type(model.graph.inputs[0]);
    std::vector<Sample> drawn(33);
    for (Sample& sample : drawn) {
      sample.inputs = {{"float32", type.shape, normal_floats(type.elements(), 1, random)}};
    }
    return drawn;
  }
  [[nodiscard]] std::vector<const void*> inputs_of(const graph::Model& model) const {
    std::vector<const void*> inputs;
    for (const auto& weight : model.weights) {
      inputs.push_back(weight ? weight.get() : samples[0].inputs[0].data.data());
    }
    return inputs;
  }

  graph::Model original_;
};

std::vector<std::string> heavy_dtypes(const graph::Model& model) {
  std::vector<std::string> dtypes;
  for (const graph::Piece& piece :
       graph::optimize(model.graph, {.weights = model.weights}).pieces) {
    if (heavy_node(piece.subgraph) != nullptr) dtypes.push_back(arithmetic_dtype(piece.subgraph));
  }
  return dtypes;
}

TEST_CASE("tensors stay bytes through pooling, residual additions and concats") {
  // Calibration suits the chip's weights, so the error is up to 0.04 with 7 bits and 0.05 with 8.
  constexpr double kMostError = 0.07;
  Calibrated model(convolutional_model());
  Mixture mixture = model.all(Format::Static8);
  const graph::Model built = model.build(mixture);
  const graph::Optimized optimized = graph::optimize(built.graph, {.weights = built.weights});
  std::size_t float_tensors = 0;
  for (const graph::Piece& piece : optimized.pieces) {
    if (!piece.runs_once && !is_byte(optimized.graph.type(piece.outputs[0]).dtype)) ++float_tensors;
  }
  CHECK(float_tensors == 2);  // The result, and one of the two tensors that are added for it.
  CHECK(model.error_of(mixture) < kMostError);

  std::mt19937 random(3);
  for (int round = 0; round < 30; ++round) {
    constexpr std::array kChoices{Format::Float32, Format::Static8, Format::Static7,
                                  Format::Static8};
    for (Format& format : mixture.formats) format = kChoices.at(random() % kChoices.size());
    for (auto&& shortcut : mixture.byte_shortcuts) shortcut = random() % 2 == 0;
    CHECK(model.error_of(mixture) < kMostError);
  }
}

TEST_CASE("each format runs in its own kernels, with the error that its probe measures") {
  static Calibrated model(matmul_model(16));
  const auto [format, dtype, most] = GENERATE(table<Format, std::string, double>({
      {Format::BFloat16, "bfloat16", 0.005},
      {Format::Static7, "int8", 0.05},
      {Format::Dynamic8, "int8", 0.015},
      {Format::Weights8, "int8_weights", 0.01},
      {Format::Weights4, "int4_weights", 0.12},
  }));
  CAPTURE(info_of(format).name);
  CHECK(heavy_dtypes(model.build(model.all(format))) == std::vector{dtype, dtype});
  Costs costs{std::vector<Costs::OfLayer>(2), std::vector<Costs::OfActivation>(2)};
  measure_layer_errors(model.quantizer, {{format}, {format}}, std::span(model.samples).first(1),
                       Calibrated::compiler(), {}, costs);
  for (std::size_t l = 0; l < 2; ++l) {
    Mixture one = model.all(Format::Float32);
    one.formats[l] = format;
    const double error = model.error_of(one);
    CHECK(error < most);
    CHECK(std::sqrt(costs.layers[l][format].squared_error) == Approx(error).epsilon(0.02));
  }
}

TEST_CASE("rounding makes up for errors in correlated terms, and for their mean") {
  constexpr std::int64_t kRows = 512, kTerms = 300, kChannels = 8;
  std::mt19937 random(4);
  std::normal_distribution<float> normal;
  Layer layer{
      .rows = kRows, .channels = kChannels, .terms = kTerms, .bias = std::vector<float>(kChannels)};
  for (std::int64_t i = 0; i < kChannels * kTerms; ++i) layer.weights.push_back(normal(random));
  const auto draw_rows = [&] {
    std::vector<float> x(kRows * kTerms);
    float wave = 0;
    for (float& value : x) value = 3 + (wave = 0.95F * wave + normal(random));
    return x;
  };
  const graph::Graph unused;
  MomentsMeter meter(unused, layer);
  meter.add(draw_rows().data(), kRows);
  const Moments moments = std::move(meter).finish();
  const RoundedWeights rounded = round_weights(layer, moments, {}, 7);
  const std::vector<float> weights = dequantized_weights(layer, rounded, {});
  CHECK(std::ranges::min(rounded.values) >= -64);
  CHECK(std::ranges::max(rounded.values) <= 64);

  const std::vector<float> fresh = draw_rows();
  double ours = 0;
  double nearest = 0;
  for (std::int64_t n = 0; n < kChannels; ++n) {
    double total = 0;
    for (std::int64_t row = 0; row < kRows; ++row) {
      double error = rounded.bias[n];
      double plain = 0;
      for (std::int64_t k = 0; k < kTerms; ++k) {
        const float w = layer.weights[n * kTerms + k];
        error += (weights[n * kTerms + k] - w) * fresh[row * kTerms + k];
        plain += (std::round(w / rounded.scales[n]) * rounded.scales[n] - w) *
                 (fresh[row * kTerms + k] - 3);
      }
      ours += error * error;
      nearest += plain * plain;
      total += error;
    }
    CHECK(std::abs(total / kRows) < 0.1);
  }
  CHECK(ours < nearest / 2);
}

TEST_CASE("allow_fp32_to_bf16 rounds only on a chip that gains, and not what is kept") {
  const auto apply = [](const target::Features& features, const NodeNames& kept) {
    std::vector<converter::Network> networks{
        {.specialisations = {matmul_model(64)}, .as_read = {matmul_model(64)}, .kept = kept}};
    Setting setting{.target = {target::generic_chip(target::Isa::Avx512)}};
    setting.target.chip.features.add(features);
    const PrecisionChoice choice({Mode::BFloat16}, networks, setting);
    return std::pair{heavy_dtypes(networks[0].specialisations[0]), choice.summary()};
  };
  using Names = std::vector<std::string>;
  const target::Features fast{target::Feature::FastBFloat16Dot};
  CHECK(apply({}, {}).first == Names{"float32", "float32"});
  CHECK_THAT(apply({}, {}).second, mentions("bfloat16 is no faster than float32"));
  CHECK(apply(fast, {}).first == Names{"bfloat16", "bfloat16"});
  CHECK_THAT(apply(fast, {}).second, mentions("2 layers in bfloat16"));
  CHECK(apply(fast, {"0"}).first == Names{"float32", "bfloat16"});
}

TEST_CASE("only AMX makes a 3x3 convolution faster in bfloat16 than Winograd does") {
  graph::Network net;
  const ValueId y = net.conv(net.input(contiguous({1, 64, 8, 8})), 64, 3);
  const graph::Model model = model_of(net, y);
  for (const auto feature : {target::Feature::FastBFloat16Dot, target::Feature::AmxBFloat16}) {
    std::vector<converter::Network> networks{{.specialisations = {model}, .as_read = {model}}};
    Setting setting{.target = {target::generic_chip(target::Isa::Avx512)}};
    setting.target.chip.features.add({feature});
    const PrecisionChoice choice({Mode::BFloat16}, networks, setting);
    CHECK(heavy_dtypes(networks[0].specialisations[0])[0] ==
          (feature == target::Feature::AmxBFloat16 ? "bfloat16" : "float32"));
  }
}

}  // namespace
}  // namespace aoe::precision
