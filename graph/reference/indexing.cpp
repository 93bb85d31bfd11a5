// Integer arithmetic, the operators that work along one axis, and random numbers.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <stdexcept>
#include <utility>

#include "graph/analysis/integers.h"
#include "graph/reference/array.h"
#include "graph/reference/random.h"

namespace aoe::graph::exact {
namespace {

using Bits = std::uint64_t;

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Bits result = 1;
  for (int bit = 63; bit >= 0; --bit) {
    result *= result;
    if ((static_cast<Bits>(exponent) >> bit & 1U) != 0) result *= static_cast<Bits>(base);
  }
  return static_cast<std::int64_t>(result);
}

std::int64_t on_integers(Primitive primitive, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<Bits>(a);
  const auto y = static_cast<Bits>(b);
  const auto signed_of = [](Bits bits) { return static_cast<std::int64_t>(bits); };
  switch (primitive) {
      // clang-format off
    case Primitive::Add:       return signed_of(x + y);
    case Primitive::Sub:       return signed_of(x - y);
    case Primitive::Mul:       return signed_of(x * y);
    case Primitive::Div:       return b == 0 || b == -1 ? signed_of(x * y) : a / b;
    case Primitive::Fmod:      return b == 0 || b == -1 ? 0 : a % b;
    case Primitive::Pow:       return integer_power(a, b);
    case Primitive::Max:       return std::max(a, b);
    case Primitive::Min:       return std::min(a, b);
    case Primitive::Less:      return a < b ? 1 : 0;
    case Primitive::LessEqual: return a <= b ? 1 : 0;
    case Primitive::Equal:     return a == b ? 1 : 0;
    case Primitive::Abs:       return a < 0 ? signed_of(0 - x) : a;
    default:                   return a;
      // clang-format on
  }
}

/// An integer, or a real number. `real` is always set.
struct IntegerOrReal {
  double real = 0;
  std::optional<std::int64_t> integer;
};

IntegerOrReal exact_integer(std::int64_t value) { return {static_cast<double>(value), value}; }

IntegerOrReal evaluate_mixed(const Formula& formula, const std::vector<IntegerOrReal>& operands,
                             const std::vector<bool>& integers) {
  if (formula.primitive == Primitive::Operand) {
    return operands[static_cast<std::size_t>(formula.number)];
  }
  std::array<IntegerOrReal, 3> in;
  bool all_integers = true;
  for (std::size_t i = 0; i < formula.operands.size(); ++i) {
    in.at(i) = evaluate_mixed(formula.operands[i], operands, integers);
    all_integers = all_integers && in.at(i).integer;
  }
  const auto& [a, b, c] = in;
  const double real = formula.primitive == Primitive::Number
                          ? formula.number
                          : apply(formula.primitive, a.real, b.real, c.real);
  if (!is_integer(formula, integers)) return {real, {}};
  if (formula.primitive == Primitive::Select) return a.real != 0 ? b : c;
  if (formula.operands.empty() || !all_integers) return exact_integer(truncate_to_int64(real));
  return exact_integer(
      on_integers(formula.primitive, a.integer.value_or(0), b.integer.value_or(0)));
}

/// Calls `visit(line, first, step)` for each line along `axis` of a row-major array.
template <typename Visit>
void each_line(const Dims& shape, std::int64_t axis, Visit visit) {
  const TensorType all = contiguous(shape);
  if (all.elements() == 0) return;
  Dims starts = shape;
  starts[axis] = 1;
  Walker(starts, all.strides)
      .walk(all.elements() / shape[axis],
            [&](std::int64_t line, std::int64_t first) { visit(line, first, all.strides[axis]); });
}

}  // namespace

Array integer_pointwise(const Formula& formula, const Operands& operands,
                        const std::vector<bool>& integers, const TensorType& result) {
  std::vector<Walker> walkers;
  for (const Array* operand : operands) {
    walkers.push_back(Walker::broadcasting(operand->shape, result.shape));
  }
  Dims values(result.elements());
  std::vector<IntegerOrReal> in(operands.size());
  for (std::int64_t& value : values) {
    for (std::size_t k = 0; k < in.size(); ++k) {
      walkers[k].walk(1, [&](std::int64_t, std::int64_t at) {
        in[k] = integers[k] ? exact_integer(operands[k]->integer(at))
                            : IntegerOrReal{operands[k]->values[at], {}};
      });
    }
    const IntegerOrReal y = evaluate_mixed(formula, in, integers);
    value = y.integer.value_or(integer_of(y.real, result.dtype));
  }
  return from_integers(result.shape, std::move(values), result.dtype);
}

Array integer_reduce(const Node& node, const Array& x, const TensorType& result) {
  const bool sum = node.op == Opcode::Sum;
  Dims totals(result.elements(), sum ? 0 : std::numeric_limits<std::int64_t>::min());
  Walker::broadcasting(result.shape, x.shape)
      .walk(std::ssize(x.values), [&](std::int64_t i, std::int64_t at) {
        totals[at] = on_integers(sum ? Primitive::Add : Primitive::Max, totals[at], x.integer(i));
      });
  return from_integers(result.shape, std::move(totals), result.dtype);
}

Array take(std::int64_t axis, const Array& x, const Array& indices, const Dims& shape) {
  Dims sources(contiguous(shape).elements());
  Dims strides = contiguous(x.shape).strides;
  const std::int64_t step = std::exchange(strides[axis], 0);
  for (std::size_t other = 0; other < strides.size(); ++other) {
    if (x.shape[other] == 1) strides[other] = 0;
  }
  Walker(shape, strides).walk(std::ssize(sources), [&](std::int64_t i, std::int64_t at) {
    sources[i] = at;
  });
  const std::int64_t extent = x.shape[axis];
  Walker::broadcasting(indices.shape, shape)
      .walk(std::ssize(sources), [&](std::int64_t i, std::int64_t at) {
        const std::int64_t index = indices.integer(at);
        if (index < -extent || index >= extent) {
          throw std::invalid_argument(
              fmt::format("index {} is out of range for an axis of size {}", index, extent));
        }
        sources[i] += (index < 0 ? index + extent : index) * step;
      });
  Array result = zeros(shape);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    result.values[i] = x.values[sources[i]];
    if (!x.integers.empty()) result.integers.push_back(x.integers[sources[i]]);
  }
  return result;
}

Array argmax(const Node& node, const Array& x, const Dims& shape) {
  const std::int64_t axis = node.ints("axis")[0];
  const bool last = node.ints("last")[0] != 0;
  const auto below = [&](std::int64_t a, std::int64_t b) {
    if (!x.integers.empty()) return x.integers[a] < x.integers[b];
    return !std::isnan(x.values[a]) && (std::isnan(x.values[b]) || x.values[a] < x.values[b]);
  };
  Dims best(contiguous(shape).elements());
  each_line(x.shape, axis, [&](std::int64_t line, std::int64_t first, std::int64_t step) {
    for (std::int64_t i = 1; i < x.shape[axis]; ++i) {
      const std::int64_t held = first + best[line] * step;
      if (last ? !below(first + i * step, held) : below(held, first + i * step)) best[line] = i;
    }
  });
  return from_integers(shape, std::move(best), DType::Int64);
}

Array cumsum(std::int64_t axis, const Array& x, DType dtype, bool of_integers) {
  Array result = zeros(x.shape);
  Dims integers(of_integers ? x.values.size() : 0);
  each_line(x.shape, axis, [&](std::int64_t, std::int64_t first, std::int64_t step) {
    double real = 0;
    std::int64_t integer = 0;
    for (std::int64_t at = first; at < first + x.shape[axis] * step; at += step) {
      result.values[at] = real += x.values[at];
      if (of_integers) integers[at] = integer = on_integers(Primitive::Add, integer, x.integer(at));
    }
  });
  if (of_integers) return from_integers(x.shape, std::move(integers), dtype);
  convert(result, dtype);
  return result;
}

Array uniform(std::int64_t seed, const Dims& shape) {
  const UniformStream stream(seed);
  Array result = zeros(shape);
  for (std::size_t position = 0; position < result.values.size(); ++position) {
    result.values[position] = stream[position];
  }
  return result;
}

}  // namespace aoe::graph::exact
