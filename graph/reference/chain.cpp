// Pointwise operators, reductions and views.
#include <array>
#include <cmath>
#include <limits>

#include "graph/reference/array.h"
#include "graph/reference/parallel.h"

namespace aoe::graph::exact {
namespace {

/// A formula is walked once for each block of this many elements.
constexpr std::int64_t kBlock = 256;
using Block = std::array<double, kBlock>;

double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }

/// A discontinuous function rounds its operands to float32, so that it jumps where a kernel's does.
double as_float32(double a) { return static_cast<float>(a); }

/// Calls `use` with the function of a primitive that has operands.
template <typename Use>
void with_function(Primitive primitive, Use use) {
  using D = double;
  switch (primitive) {
      // clang-format off
    case Primitive::Add:       return use([](D a, D b, D) { return a + b; });
    case Primitive::Sub:       return use([](D a, D b, D) { return a - b; });
    case Primitive::Mul:       return use([](D a, D b, D) { return a * b; });
    case Primitive::Div:       return use([](D a, D b, D) { return a / b; });
    case Primitive::Max:       return use([](D a, D b, D) { return maximum(a, b); });
    case Primitive::Min:       return use([](D a, D b, D) { return minimum(a, b); });
    case Primitive::Less:      return use([](D a, D b, D) { return as_float32(a) < as_float32(b) ? 1.0 : 0.0; });
    case Primitive::LessEqual: return use([](D a, D b, D) { return as_float32(a) <= as_float32(b) ? 1.0 : 0.0; });
    case Primitive::Equal:     return use([](D a, D b, D) { return as_float32(a) == as_float32(b) ? 1.0 : 0.0; });
    case Primitive::Abs:       return use([](D a, D, D) { return std::abs(a); });
    case Primitive::Sqrt:      return use([](D a, D, D) { return std::sqrt(a); });
    case Primitive::Exp:       return use([](D a, D, D) { return std::exp(a); });
    case Primitive::Log:       return use([](D a, D, D) { return std::log(a); });
    case Primitive::Erf:       return use([](D a, D, D) { return std::erf(a); });
    case Primitive::Tanh:      return use([](D a, D, D) { return std::tanh(a); });
    case Primitive::Sin:       return use([](D a, D, D) { return std::sin(a); });
    case Primitive::Cos:       return use([](D a, D, D) { return std::cos(a); });
    case Primitive::Floor:     return use([](D a, D, D) { return std::floor(as_float32(a)); });
    case Primitive::Round:     return use([](D a, D, D) { return std::nearbyint(as_float32(a)); });
    case Primitive::Pow:       return use([](D a, D b, D) { return std::pow(a, b); });
    case Primitive::Fmod:      return use([](D a, D b, D) { return std::fmod(as_float32(a), as_float32(b)); });
    case Primitive::Select:    return use([](D a, D b, D c) { return a != 0 ? b : c; });
    case Primitive::Operand:
    case Primitive::Number:    return;
      // clang-format on
  }
}

/// Returns a reference into `operands` or to `space`.
const Block& evaluate(const Formula& formula, const std::vector<Block>& operands, Block& space) {
  if (formula.primitive == Primitive::Operand) {
    return operands[static_cast<std::size_t>(formula.number)];
  }
  if (formula.primitive == Primitive::Number) {
    space.fill(formula.number);
    return space;
  }
  std::array<Block, 3> spaces;  // NOLINT(cppcoreguidelines-pro-type-member-init): only written.
  const std::size_t count = formula.operands.size();
  const Block& a = evaluate(formula.operands[0], operands, spaces[0]);
  const Block& b = count > 1 ? evaluate(formula.operands[1], operands, spaces[1]) : a;
  const Block& c = count > 2 ? evaluate(formula.operands[2], operands, spaces[2]) : a;
  with_function(formula.primitive, [&](auto function) {
    for (std::size_t i = 0; i < space.size(); ++i) space[i] = function(a[i], b[i], c[i]);
  });
  return space;
}

struct Noisy {
  double value = 0;
  double noise = 0;
};

/// The noise that the operands pass on to the result `y`, to first order.
double inherited_noise(Primitive primitive, const std::array<Noisy, 3>& operands, double y) {
  const auto& [a, b, c] = operands;
  switch (primitive) {
      // clang-format off
    case Primitive::Add:
    case Primitive::Sub:    return std::hypot(a.noise, b.noise);
    case Primitive::Mul:    return std::hypot(a.noise * b.value, b.noise * a.value);
    case Primitive::Div:    return std::hypot(a.noise, b.noise * y) / b.value;
    case Primitive::Max:
    case Primitive::Min:    return y == a.value ? a.noise : b.noise;
    case Primitive::Sin:
    case Primitive::Cos:
    case Primitive::Abs:    return a.noise;
    case Primitive::Fmod:   return std::hypot(a.noise, b.noise * std::trunc(a.value / b.value));
    case Primitive::Pow:    return y * std::hypot(a.noise * b.value / a.value,
                                                  b.noise * std::log(std::abs(a.value)));
    case Primitive::Sqrt:   return a.noise / (2 * y);
    case Primitive::Exp:    return a.noise * y;
    case Primitive::Log:    return a.noise / a.value;
    case Primitive::Erf:    return a.noise * std::exp(-a.value * a.value);
    case Primitive::Tanh:   return a.noise * (1 - y * y);
    case Primitive::Select: return a.value != 0 ? b.noise : c.noise;
    default:                return 0;
      // clang-format on
  }
}

Noisy evaluate(const Formula& formula, const std::vector<Noisy>& operands) {
  if (formula.primitive == Primitive::Operand) {
    return operands[static_cast<std::size_t>(formula.number)];
  }
  if (formula.primitive == Primitive::Number) return {formula.number};
  std::array<Noisy, 3> in;
  for (std::size_t i = 0; i < formula.operands.size(); ++i) {
    in.at(i) = evaluate(formula.operands[i], operands);
  }
  const double y = apply(formula.primitive, in[0].value, in[1].value, in[2].value);
  const double noise = std::max(std::abs(inherited_noise(formula.primitive, in, y)), std::abs(y));
  return {y, std::isfinite(noise) ? noise : 0};
}

Noisy element(const Array& array, std::int64_t at) {
  return {array.values[at], array.noise.empty() ? std::abs(array.values[at]) : array.noise[at]};
}

void tracked_pointwise(const Formula& formula, const Operands& operands,
                       std::vector<Walker>& walkers, Array& result) {
  std::vector<double> noise(result.values.size());
  std::vector<Noisy> in(operands.size());
  for (std::size_t i = 0; i < noise.size(); ++i) {
    for (std::size_t k = 0; k < in.size(); ++k) {
      walkers[k].walk(1, [&](std::int64_t, std::int64_t at) { in[k] = element(*operands[k], at); });
    }
    const Noisy y = evaluate(formula, in);
    result.values[i] = y.value;
    noise[i] = y.noise;
  }
  result.noise = std::move(noise);
}

}  // namespace

double apply(Primitive primitive, double a, double b, double c) {
  double y = 0;
  with_function(primitive, [&](auto function) { y = function(a, b, c); });
  return y;
}

void pointwise(const Formula& formula, const Operands& operands, Array& result) {
  result.integers.clear();
  std::vector<Walker> walkers;
  for (const Array* operand : operands) {
    walkers.push_back(Walker::broadcasting(operand->shape, result.shape));
  }
  const std::int64_t total = std::ssize(result.values);
  if (total <= kMaxTracked) {
    tracked_pointwise(formula, operands, walkers, result);
    return;
  }

  constexpr std::int64_t kPart = 1 << 16;
  constexpr double kTermsPerElement = 8;
  for_each_part((total + kPart - 1) / kPart, {kTermsPerElement * kPart}, [&](std::int64_t part) {
    std::vector<Walker> own = walkers;
    for (Walker& walker : own) walker.skip(part * kPart);
    std::vector<Block> blocks(operands.size());
    Block space{};
    const std::int64_t end = std::min(total, (part + 1) * kPart);
    for (std::int64_t first = part * kPart; first < end; first += kBlock) {
      const std::int64_t count = std::min(kBlock, end - first);
      for (std::size_t k = 0; k < blocks.size(); ++k) {
        double* block = blocks[k].data();
        const double* values = operands[k]->values.data();
        own[k].walk(count, [=](std::int64_t i, std::int64_t at) { block[i] = values[at]; });
      }
      std::copy_n(evaluate(formula, blocks, space).data(), count, &result.values[first]);
    }
  });
}

Array rearrange(const Node& node, const Operands& operands, const Dims& shape) {
  Array result = zeros(shape);
  if (result.values.empty()) return result;
  if (std::ranges::any_of(operands, [](const Array* x) { return !x->integers.empty(); })) {
    result.integers.resize(result.values.size());
  }
  const auto move = [&](std::int64_t to, const Array& source, std::int64_t from) {
    result.values[to] = source.values[from];
    if (!result.integers.empty()) result.integers[to] = source.integer(from);
  };
  if (node.op == Opcode::View) {
    const std::int64_t offset = node.ints("offset")[0];
    Walker(shape, node.ints("strides"))
        .walk(std::ssize(result.values),
              [&](std::int64_t i, std::int64_t at) { move(i, *operands[0], offset + at); });
    return result;
  }
  const Dims strides = contiguous(shape).strides;
  const std::int64_t axis = node.ints("axis")[0];
  std::int64_t first = 0;
  for (const Array* part : operands) {
    Walker(part->shape, strides)
        .walk(std::ssize(part->values),
              [&](std::int64_t i, std::int64_t at) { move(first + at, *part, i); });
    first += part->shape[axis] * strides[axis];
  }
  return result;
}

Array iota(std::int64_t axis, const Dims& shape) {
  Array result = zeros(shape);
  Dims steps(shape.size(), 0);
  steps[axis] = 1;
  Walker(shape, steps).walk(std::ssize(result.values), [&](std::int64_t i, std::int64_t position) {
    result.values[i] = static_cast<double>(position);
  });
  return result;
}

Array reduce(const Node& node, const Array& x, const Dims& shape) {
  Array result = zeros(shape);
  double* y = result.values.data();
  const auto each = [&](auto visit) {
    Walker::broadcasting(shape, x.shape).walk(std::ssize(x.values), visit);
  };
  if (node.op == Opcode::Amax) {
    std::ranges::fill(result.values, -std::numeric_limits<double>::infinity());
    each([&](std::int64_t i, std::int64_t at) { y[at] = maximum(y[at], x.values[i]); });
    return result;
  }
  each([&](std::int64_t i, std::int64_t at) { y[at] += x.values[i]; });
  if (std::ssize(result.values) > kMaxTracked) return result;

  result.noise.resize(result.values.size());
  each([&](std::int64_t i, std::int64_t at) {
    const double noise = element(x, i).noise;
    result.noise[at] += noise * noise;
  });
  for (std::size_t i = 0; i < result.noise.size(); ++i) {
    result.noise[i] = std::max(std::sqrt(result.noise[i]), std::abs(y[i]));
  }
  return result;
}

}  // namespace aoe::graph::exact
