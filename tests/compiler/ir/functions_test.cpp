// The errors of the vectorised functions, which the manual states.
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "compiler/toolchain/compiler.h"
#include "tests/catch.h"
#include "tests/compiler/harness.h"
#include "tests/compiler/subgraphs.h"

namespace aoe::test {
namespace {

using FloatLimits = std::numeric_limits<float>;

struct Function {
  Opcode op;
  double (*exact)(double);
  double most_ulps;
  double flushed_below;  ///< A result this small may be zero.
};

const std::array kFunctions{
    Function{Opcode::Exp, [](double x) { return std::exp(x); }, 2.5, 1.7e-38},
    Function{Opcode::Log, [](double x) { return std::log(x); }, 2.5, 0},
    Function{Opcode::Erf, [](double x) { return std::erf(x); }, 7, 0},
    Function{Opcode::Tanh, [](double x) { return std::tanh(x); }, 6, 0},
    Function{Opcode::Sin, [](double x) { return std::sin(x); }, 1, 0},
    Function{Opcode::Cos, [](double x) { return std::cos(x); }, 1, 0},
    Function{Opcode::Log1p, [](double x) { return std::log1p(x); }, 4.5, 0},
    Function{Opcode::Expm1, [](double x) { return std::expm1(x); }, 9, 0},
    Function{Opcode::Floor, [](double x) { return std::floor(x); }, 0, 0},
    Function{Opcode::Ceil, [](double x) { return std::ceil(x); }, 0, 0},
    Function{Opcode::Trunc, [](double x) { return std::trunc(x); }, 0, 0},
    Function{Opcode::Round, [](double x) { return std::nearbyint(x); }, 0, 0},
};

/// Every exponent of both signs, the range where the functions bend, and the special values.
std::vector<float> arguments() {
  std::vector<float> all{0.0F,
                         -0.0F,
                         1.0F,
                         FloatLimits::infinity(),
                         -FloatLimits::infinity(),
                         FloatLimits::quiet_NaN(),
                         FloatLimits::max(),
                         FloatLimits::lowest(),
                         FloatLimits::min(),
                         FloatLimits::denorm_min(),
                         88.72283F,
                         88.72284F};
  constexpr std::uint64_t kBitsApart = 32771;
  for (std::uint64_t bits = 0; bits >> 32U == 0; bits += kBitsApart)
    all.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  constexpr int kSteps = 50000;
  for (const float reach : {10.0F, 110.0F}) {
    for (int i = -kSteps; i <= kSteps; ++i) all.push_back(reach * static_cast<float>(i) / kSteps);
  }
  return all;
}

double ulps(double exact, float got, double flushed_below = 0) {
  const auto nearest = static_cast<float>(exact);
  if (std::isnan(nearest)) return std::isnan(got) ? 0 : FloatLimits::infinity();
  if (std::isnan(got) || std::signbit(got) != std::signbit(nearest)) return FloatLimits::infinity();
  if (std::isinf(nearest) || nearest == 0) return got == nearest ? 0 : FloatLimits::infinity();
  if (got == 0 && std::abs(exact) < flushed_below) return 0;
  const int exponent = std::max(std::ilogb(nearest), FloatLimits::min_exponent - 1);
  return std::abs(got - exact) / std::ldexp(1.0, exponent - (FloatLimits::digits - 1));
}

TEST_CASE("functions of one operand keep to their stated errors") {
  const target::Isa isa = GENERATE(filter(
      target::host_runs, values({target::Isa::Avx512, target::Isa::Avx2, target::Isa::Neon})));
  std::vector<float> xs = arguments();
  graph::Graph g;
  const graph::ValueId x = g.input(planar({std::ssize(xs)}));
  std::vector<std::vector<float>> results(kFunctions.size(), xs);
  std::vector<void*> buffers{xs.data()};
  for (std::size_t f = 0; f < kFunctions.size(); ++f) {
    g.output(g.add(kFunctions.at(f).op, {x}), {1});
    buffers.push_back(results[f].data());
  }
  const compiler::Target target{target::generic_chip(isa)};
  const compiler::Source source = default_source(g, target);
  toolchain::compile_kernel(source.text(), isa).run(buffers.data(), nullptr, {});

  for (std::size_t f = 0; f < kFunctions.size(); ++f) {
    const Function& function = kFunctions.at(f);
    std::pair<double, float> worst{0, 0};
    for (std::size_t i = 0; i < xs.size(); ++i) {
      const double error = ulps(function.exact(xs[i]), results[f][i], function.flushed_below);
      if (error > worst.first) worst = {error, xs[i]};
    }
    INFO(graph::operator_of(function.op).name << " of " << worst.second << " on "
                                              << target.chip.soc_version);
    CHECK(worst.first <= function.most_ulps);
  }
}

TEST_CASE("pow and fmod follow C for any two floats") {
  std::vector<float> values{
      0, 0.5, 1, 2, 3, 9, 0.999F, 1000, FloatLimits::infinity(), FloatLimits::quiet_NaN()};
  for (std::uint32_t bits = 1; bits < 0x7f800000; bits += 0x1234567) {
    values.push_back(std::bit_cast<float>(bits));
  }
  for (std::size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  const auto count = std::ssize(values);
  graph::Graph g;
  const std::vector operands{g.input(planar({count, 1})), g.input(planar({1, count}))};
  for (const Opcode op : {Opcode::Pow, Opcode::Fmod}) g.output(g.add(op, operands), {count, 1});
  std::vector<float> powers(count * count);
  std::vector<float> rests(count * count);
  const compiler::Target target{target::host_chip()};
  const compiler::Source source = default_source(g, target);
  const std::vector<void*> buffers{values.data(), values.data(), powers.data(), rests.data()};
  toolchain::compile_kernel(source.text()).run(buffers.data(), nullptr, {});
  for (std::int64_t i = 0; i < count * count; ++i) {
    const double x = values[i / count];
    const double y = values[i % count];
    if (ulps(std::pow(x, y), powers[i]) > 1) FAIL(x << " to the " << y << " gives " << powers[i]);
    if (ulps(std::fmod(x, y), rests[i]) > 0) FAIL(x << " mod " << y << " gives " << rests[i]);
  }
  CHECK(powers[5 * count + 4] == 729);
}

}  // namespace
}  // namespace aoe::test
