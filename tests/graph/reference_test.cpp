#include "graph/reference/reference.h"

#include <cmath>
#include <cstring>

#include "graph/composites.h"
#include "graph/operators.h"
#include "tests/catch.h"
#include "tests/graph/pytorch_values.h"

using namespace aoe::graph;

namespace {

/// A graph, with the inputs that pytorch_values.py uses.
struct Case : Graph {
  Inputs data;

  template <typename Element>
  ValueId given(const Dims& shape, const std::vector<Element>& elements) {
    auto& bytes = data.buffers.emplace_back(elements.size() * sizeof(Element));
    if (!elements.empty()) std::memcpy(bytes.data(), elements.data(), bytes.size());
    return input(contiguous(shape, sizeof(Element) == 8 ? DType::Int64 : DType::Float32));
  }

  ValueId wave(int number, const Dims& shape) {
    std::vector<float> waves(contiguous(shape).elements());
    for (int i = 0; i < std::ssize(waves); ++i) waves[i] = 2 * std::sin(i * 0.7 + number);
    return given(shape, waves);
  }

  ValueId integers(const Dims& shape, int limit) {
    Dims ids(contiguous(shape).elements());
    for (int i = 0; i < std::ssize(ids); ++i) ids[i] = i * 3 % limit;
    return given(shape, ids);
  }

  ValueId gradient(ValueId y) { return wave(9, Dims(type(y).shape)); }

  ValueId like(ValueId model, Opcode op, const std::vector<ValueId>& operands,
               const Attributes& attributes) {
    return add(op, operands, attributes, {type(model)})[0];
  }

  std::vector<Expected> run(const std::vector<ValueId>& results) {
    outputs = results;
    return reference(*this, data);
  }

  void expect(const std::string& name, const std::vector<ValueId>& results) {
    const std::vector<Expected> actual = run(results);
    REQUIRE(actual.size() == kPyTorch.at(name).size());
    for (std::size_t r = 0; r < actual.size(); ++r) {
      double fingerprint = 0;
      double i = 0;
      for (const double value : actual[r].values) fingerprint += value * std::cos(i++);
      INFO(name << ", result " << r);
      CHECK(fingerprint == Approx(kPyTorch.at(name)[r]).epsilon(1e-8).margin(1e-9));
    }
  }
};

Attributes window(Dims stride, Dims pad, Dims dilation, Attributes others) {
  others.insert({{"stride", stride}, {"pad", pad}, {"dilation", dilation}});
  return others;
}

std::vector<float> floats(const std::vector<std::byte>& bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace

TEST_CASE("pointwise operators agree with PyTorch, at NaN and the infinities too") {
  const std::vector<float> special{NAN, INFINITY, -INFINITY, -7, -3, -0.5, 0, 0.5, 3, 7};
  for (const Operator& row : operators()) {
    const std::string& name = row.name;
    if (!row.formula || row.opcode == Opcode::Copy) continue;
    if (!kPyTorch.contains(name)) FAIL("add " << name << " to pytorch_values.py, and run it");
    Case c;
    std::vector<ValueId> operands{c.given({10}, special), c.constant(0.5), c.constant(3),
                                  c.constant(-4)};
    if (name.ends_with("_backward")) operands.insert(operands.begin(), c.constant(2));
    operands.resize(row.arity);
    const std::vector<double> actual = c.run({c.add(row.opcode, operands)})[0].values;
    for (std::size_t i = 0; i < special.size(); ++i) {
      // PyTorch's own scalar and vector code disagree on these.
      if (i == 0 &&
          (row.opcode == Opcode::HardtanhBackward || row.opcode == Opcode::HardswishBackward))
        continue;
      if (i == 1 && row.opcode == Opcode::Gelu) continue;
      const double wanted = kPyTorch.at(name)[i];
      INFO(name << " at " << special[i] << " gives " << actual[i] << ", not " << wanted);
      CHECK((std::isnan(wanted) ? std::isnan(actual[i])
                                : actual[i] == Approx(wanted).epsilon(1e-7).margin(1e-12)));
    }
  }
}

TEST_CASE("heavy operators and their gradients agree with PyTorch") {
  Case c;
  SECTION("matmul") {
    c.expect("matmul", {c.add(Opcode::Matmul, {c.wave(0, {2, 1, 3, 5}), c.wave(1, {1, 4, 5, 2})})});
  }
  SECTION("convolution") {
    const Attributes a = window({1, 2}, {4, 1}, {2, 1}, {{"groups", Dims{2}}});
    const ValueId x = c.wave(0, {2, 4, 19, 38});
    const ValueId w = c.wave(1, {6, 2, 3, 2});
    const ValueId y = c.add(Opcode::Conv, {x, w}, a, {contiguous({2, 6, 23, 20})})[0];
    const ValueId dy = c.gradient(y);
    c.expect("conv", {y, c.like(x, Opcode::ConvInputGrad, {dy, w}, a),
                      c.like(w, Opcode::ConvWeightGrad, {dy, x}, a)});
  }
  SECTION("pooling") {
    Attributes a = window({2, 2}, {1, 1}, {1, 1}, {{"size", Dims{3, 3}}});
    const ValueId x = c.wave(0, {2, 3, 7, 8});
    const Dims shape{2, 3, 4, 5};
    const auto y =
        c.add(Opcode::MaxPool, {x}, a, {contiguous(shape), contiguous(shape, DType::Int64)});
    const ValueId dy = c.gradient(y[0]);
    c.expect("max_pool", {y[0], y[1], c.like(x, Opcode::MaxPoolGrad, {dy, y[1]}, a)});
    for (const int counted : {0, 1}) {
      a["counted"] = Dims(4, counted);
      c.expect("avg_pool" + std::to_string(counted),
               {c.like(dy, Opcode::AvgPool, {x}, a), c.like(x, Opcode::AvgPoolGrad, {dy}, a)});
    }
  }
  SECTION("embedding") {
    const ValueId table = c.wave(0, {5, 3});
    const ValueId ids = c.integers({7}, 5);
    const ValueId y = c.add(Opcode::Embedding, {table, ids}, {}, {contiguous({7, 3})})[0];
    c.expect("embedding",
             {y, c.like(table, Opcode::EmbeddingGrad, {c.gradient(y), ids}, {{"skip", Dims{1}}})});
  }
  SECTION("attention") {
    const bool causal = GENERATE(true, false);
    const Attributes a{{"causal", Dims{causal ? 1 : 0}}};
    std::vector in{c.wave(0, {2, 2, 3, 4}), c.wave(1, {2, 2, 5, 4}), c.wave(2, {2, 2, 5, 6}),
                   c.constant(0.25)};
    const std::vector types{c.type(in[0]), c.type(in[1]), c.type(in[2])};
    if (!causal) in.push_back(c.wave(3, {2, 1, 1, 5}));
    const auto y =
        c.add(Opcode::Attention, in, a, {contiguous({2, 2, 3, 6}), contiguous({2, 2, 3})});
    in.insert(in.begin() + 3, y.begin(), y.end());
    in.insert(in.begin(), c.gradient(y[0]));
    const auto d = c.add(Opcode::AttentionGrad, in, a, types);
    c.expect(causal ? "attention_causal" : "attention_masked", {y[0], d[0], d[1], d[2]});
  }
}

TEST_CASE("composites and their gradients agree with PyTorch") {
  Case c;
  const ValueId x = c.wave(0, {3, 4, 5});
  const ValueId dy = c.gradient(x);
  const ValueId eps = c.constant(0.125);
  const ValueId soft = softmax(c, x, 1);
  c.expect("softmax", {soft, softmax_backward(c, dy, soft, 1)});
  const ValueId log_soft = log_softmax(c, x, 2);
  c.expect("log_softmax", {log_soft, log_softmax_backward(c, dy, log_soft, 2)});

  const Affine channels{c.wave(1, {1, 4, 1}), c.wave(2, {1, 4, 1})};
  const RunningStats running{c.wave(3, {1, 4, 1}), c.add(Opcode::Exp, {c.wave(4, {1, 4, 1})})};
  const Normalized batch = batch_norm(c, x, channels, eps);
  const RunningStats next = update_running_stats(c, batch, running, c.constant(0.25));
  auto d = batch_norm_backward(c, dy, x, channels.weight, batch.moments);
  c.expect("batch_norm1", {batch.y, next.mean, next.variance, d.x, d.affine.weight, d.affine.bias});
  d = batch_norm_inference_backward(c, dy, x, channels.weight, running, eps);
  c.expect("batch_norm0", {batch_norm_inference(c, x, channels, running, eps), d.x, d.affine.weight,
                           d.affine.bias});

  const Dims axes{1, 2};
  const Affine features{c.wave(1, {1, 4, 5}), c.wave(2, {1, 4, 5})};
  const Normalized layer = layer_norm(c, x, axes, features, eps);
  const AffineGradients affine = layer_norm_affine_backward(c, dy, x, axes, layer.moments);
  c.expect("layer_norm",
           {layer.y, layer_norm_backward(c, dy, x, axes, features.weight, layer.moments),
            affine.weight, affine.bias});
  const RmsNormalized rms = rms_norm(c, x, axes, features.weight, eps);
  c.expect("rms_norm", {rms.y, rms_norm_backward(c, dy, x, axes, features.weight, rms.rstd),
                        rms_norm_weight_backward(c, dy, x, axes, rms.rstd)});

  for (const int reduction : {0, 1, 2}) {
    const LossTargets targets{c.integers({3, 1, 5}, 4), c.add(Opcode::Exp, {*channels.weight}), 2,
                              static_cast<LossReduction>(reduction)};
    const Loss nll = nll_loss(c, x, targets);
    const ValueId dloss = c.gradient(nll.loss);
    c.expect("nll_loss" + std::to_string(reduction),
             {nll.loss, nll_loss_backward(c, dloss, {3, 4, 5}, targets, nll.total_weight)});
  }
}

TEST_CASE("a loss skips -inf away from its targets, and is NaN for a target that is no class") {
  Case c;
  const ValueId x = c.given<float>({3, 2}, {-1, -INFINITY, -2, -3, -4, -5});
  const LossTargets targets{
      c.given<std::int64_t>({3, 1}, {0, -100, 2}), {}, -100, LossReduction::None};
  const std::vector<double> loss = c.run({nll_loss(c, x, targets).loss})[0].values;
  CHECK(loss[0] == 1);
  CHECK(loss[1] == 0);
  CHECK(std::isnan(loss[2]));
}

TEST_CASE("the reference honours strides, and an empty sum is zero") {
  Case c;
  const ValueId x = c.given<float>({6}, {1, 2, 3, 4, 5, 6});
  c.values[x].type = {DType::Float32, {2, 2, 2}, {1, 0, 4}};
  CHECK(c.run({c.add(Opcode::Copy, {x})})[0].values == std::vector<double>{1, 5, 1, 5, 2, 6, 2, 6});
  const ValueId product = c.add(Opcode::Matmul, {c.wave(0, {2, 0}), c.wave(0, {0, 2})});
  CHECK(c.run({product})[0].values == std::vector<double>(4, 0));
}

TEST_CASE("relative_error demands the same NaNs, infinities and integers") {
  const auto error = [](std::vector<float> actual) {
    return relative_error(contiguous({4}), actual.data(), {{3, 4, NAN, -INFINITY}});
  };
  CHECK(error({3, 4, NAN, -INFINITY}) == 0);
  CHECK(error({3, 5, NAN, -INFINITY}) == Approx(0.2));
  CHECK(std::isinf(error({NAN, 4, NAN, -INFINITY})));
  CHECK(std::isinf(error({3, 4, 0, -INFINITY})));
  CHECK(std::isinf(error({3, 4, NAN, INFINITY})));
  const Dims indices{1000000, 2};
  CHECK(relative_error(contiguous({2}, DType::Int64), indices.data(), {{1000000, 2}}) == 0);
  CHECK(std::isinf(relative_error(contiguous({2}, DType::Int64), indices.data(), {{1000001, 2}})));
}

TEST_CASE("the tolerance passes a sum that cancels, and catches a dropped element") {
  const int count = GENERATE(100, 1000000);
  Case c;
  const ValueId total = mean(c, c.input(contiguous({count})), {0});
  c.data = sample_inputs(c, 1);
  std::vector<float> x = floats(c.data.buffers[0]);
  x.back() = 2;
  // Spreads the correction, so that the terms keep their size.
  double exact = 0;
  for (const float term : x) exact += term;
  for (float& term : x) term -= static_cast<float>(exact / count);
  std::memcpy(c.data.buffers[0].data(), x.data(), x.size() * sizeof(float));
  const Expected expected = c.run({total})[0];
  REQUIRE(std::abs(expected.values[0]) < 1e-6);

  const auto error = [&](int terms) {
    std::vector<float> lanes(8);
    for (int i = 0; i < terms; ++i) lanes[i % 8] += x[i];
    float result = 0;
    for (const float lane : lanes) result += lane / static_cast<float>(count);
    return relative_error(c.type(total), &result, expected);
  };
  CHECK(error(count) < expected.tolerance);
  CHECK(error(count - 1) > expected.tolerance);
}

TEST_CASE("sample inputs repeat for a seed, and keep a variance positive") {
  Case c;
  const ValueId x = c.input(contiguous({2, 50}));
  const RunningStats running{c.input(contiguous({1, 50})), c.input(contiguous({1, 50}))};
  const ValueId y = batch_norm_inference(c, x, {}, running, c.scalar());
  c.data = sample_inputs(c, 7);
  CHECK(c.data.buffers == sample_inputs(c, 7).buffers);
  CHECK(c.data.buffers != sample_inputs(c, 8).buffers);
  CHECK(std::ranges::min(floats(c.data.buffers[0])) < -3);
  CHECK(std::ranges::all_of(c.run({y})[0].values, [](double v) { return std::isfinite(v); }));
}

TEST_CASE("sampled pooling indices lie in their windows") {
  Graph g;
  const Dims shape{1, 2, 3, 3};
  g.add(Opcode::MaxPoolGrad, {g.input(contiguous(shape)), g.input(contiguous(shape, DType::Int64))},
        window({2, 2}, {0, 0}, {1, 1}, {{"size", Dims{2, 2}}}), {contiguous({1, 2, 6, 6})});
  Dims indices(18);
  std::memcpy(indices.data(), sample_inputs(g, 3).buffers[1].data(), 18 * sizeof(std::int64_t));
  for (int i = 0; i < 18; ++i) CHECK(indices[i] / 6 / 2 * 3 + indices[i] % 6 / 2 == i % 9);
}

TEST_CASE("the sampled inputs of attention's gradient come from attention") {
  Graph g;
  const TensorType heads = contiguous({1, 2, 3, 4});
  const Attributes causal{{"causal", Dims{1}}};
  const std::vector in{g.input(heads), g.input(heads), g.input(heads),
                       g.input(heads), g.input(heads), g.input(contiguous({1, 2, 3})),
                       g.scalar()};
  g.add(Opcode::AttentionGrad, in, causal, {heads, heads, heads});
  const Inputs inputs = sample_inputs(g, 5);
  g.outputs =
      g.add(Opcode::Attention, {in[1], in[2], in[3], in[6]}, causal, {heads, g.type(in[5])});
  const std::vector<Expected> forward = reference(g, inputs);
  CHECK(relative_error(heads, inputs.buffers[4].data(), forward[0]) < 1e-6);
  CHECK(relative_error(g.type(in[5]), inputs.buffers[5].data(), forward[1]) < 1e-6);
}
