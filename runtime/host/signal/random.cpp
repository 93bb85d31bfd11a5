// The random operators. A node with a seed gives the same series of results in every session.
#include <algorithm>
#include <cmath>
#include <mutex>
#include <random>

#include "runtime/host/implementation.h"

namespace aoe::host {
namespace {

/// One node's generator, which its runs take turns to use.
template <class Engine>
class Generator {
 public:
  explicit Generator(std::optional<int64_t> seed) : state_(std::make_shared<State>()) {
    state_->engine.seed(seed ? static_cast<std::uint32_t>(*seed) : std::random_device()());
  }

  /// Sets each element to `draw(engine, element)`.
  template <class T, class Draw>
  void fill(std::span<T> values, Draw draw) const {
    const std::scoped_lock lock(state_->mutex);
    for (T& value : values) value = draw(state_->engine, value);
  }

 private:
  struct State {
    std::mutex mutex;
    Engine engine;
  };
  std::shared_ptr<State> state_;
};

/// ONNX Runtime's engine, so that a seed gives its numbers.
Generator<std::minstd_rand0> read_generator(Node& node) {
  if (!node.has("seed")) return Generator<std::minstd_rand0>(std::nullopt);
  const double seed = node.real("seed");
  return Generator<std::minstd_rand0>(std::abs(seed) < 0x1p62 ? static_cast<int64_t>(seed) : 0);
}

template <bool kNormal, bool kLike>
Compute random_tensor(Node& node) {
  const double first = node.real(kNormal ? "mean" : "low", 0);
  const double second = node.real(kNormal ? "scale" : "high", 1);
  return [=, generator = read_generator(node), named = node.integer("dtype", kLike ? 0 : kFloat),
          shape = kLike ? Dims{} : node.integers("shape")](const Call& call) {
    const ElementType type = named != 0 ? named : call.input(0).type;
    const Value y = zeros(type == kDouble ? kDouble : kFloat, kLike ? call.input(0).shape : shape);
    const auto fill = [&]<class T>(T) {
      std::conditional_t<kNormal, std::normal_distribution<T>, std::uniform_real_distribution<T>>
          standard;
      const auto scale = static_cast<T>(kNormal ? second : second - first);
      generator.fill(y.as<T>(), [&](auto& engine, T) {
        return standard(engine) * scale + static_cast<T>(first);
      });
    };
    type == kDouble ? fill(double{}) : fill(float{});
    call.output(cast(y, type));
  };
}

double unit_interval(std::minstd_rand0& engine) {
  return std::uniform_real_distribution<double>()(engine);
}

Compute bernoulli(Node& node) {
  return [generator = read_generator(node), named = node.integer("dtype", 0)](const Call& call) {
    std::vector<double> values = call.reals(0);
    generator.fill(std::span(values),
                   [](auto& engine, double chance) { return unit_interval(engine) < chance; });
    call.output(real_tensor(values, call.input(0).shape, named != 0 ? named : call.input(0).type));
  };
}

Compute multinomial(Node& node) {
  return [generator = read_generator(node), type = node.integer("dtype", kInt32),
          samples = node.integer("sample_size", 1)](const Call& call) {
    const Dims& shape = call.input(0, 2).shape;
    require(shape[1] > 0, "it has no classes");
    std::vector<double> logits = call.reals(0);
    const Value y = zeros(kInt64, {shape[0], samples});
    for (int64_t row = 0; row < shape[0]; ++row) {
      const std::span sums = std::span(logits).subspan(row * shape[1], shape[1]);
      const double most = std::ranges::max(sums);
      double total = 0;
      for (double& sum : sums) sum = total += std::exp(sum - most);
      require(total > 0, "a row has no finite greatest value");
      generator.fill(y.as<int64_t>().subspan(row * samples, samples), [&](auto& engine, int64_t) {
        return std::upper_bound(sums.begin(), sums.end() - 1, unit_interval(engine) * total) -
               sums.begin();
      });
    }
    call.output(cast(y, type));
  };
}

/// 53 bits from two draws, as in NumPy, so that a seed gives the mask of ONNX's reference.
double numpy_uniform(std::mt19937& engine) {
  const std::uint64_t high = engine() >> 5;
  return static_cast<double>(high << 26 | engine() >> 6) * 0x1p-53;
}

Compute dropout(Node& node) {
  node.has("ratio");  // Before opset 12 it is an attribute, and nothing is dropped.
  const Generator<std::mt19937> generator(node.has("seed") ? std::optional(node.integer("seed"))
                                                           : std::nullopt);
  return [=, typed_mask = node.opset < 10](const Call& call) {
    const Value& x = call.input(0);
    const double ratio = call.integer(2, 0) != 0 ? call.real(1, 0.5) : 0;
    require(ratio >= 0 && ratio < 1, "its ratio must be at least 0 and less than 1");
    call.output(x);
    if (ratio == 0 && call.outputs.size() < 2) return;
    const Value mask = filled(real_tensor({1}, {}, kBool), x.shape);
    if (ratio > 0) {
      const std::span kept = mask.as<std::uint8_t>();
      generator.fill(kept, [=](auto& engine, int) { return numpy_uniform(engine) >= ratio; });
      std::vector<double> values = call.reals(0);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] *= kept[i] / (1 - ratio);
      call.output(real_tensor(values, x.shape, x.type));
    }
    call.output(typed_mask ? cast(mask, x.type) : mask, 1);
  };
}

}  // namespace

void add_random_operators(Implementations& table) {
  table["Bernoulli"] = bernoulli;
  table["Dropout"] = dropout;
  table["Multinomial"] = multinomial;
  table["RandomNormal"] = random_tensor<true, false>;
  table["RandomNormalLike"] = random_tensor<true, true>;
  table["RandomUniform"] = random_tensor<false, false>;
  table["RandomUniformLike"] = random_tensor<false, true>;
}

}  // namespace aoe::host
