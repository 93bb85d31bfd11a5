#include "frontend/t1/elements.h"

#include <fmt/format.h>

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

namespace aoe::t1 {
namespace {

template <class Float>
double element_at(std::string_view array, std::size_t i) {
  Float value;
  std::memcpy(static_cast<void*>(&value), &array[i * sizeof value], sizeof value);
  return static_cast<double>(value);
}

template <class Float>
double root_mean_square(std::string_view array) {
  const std::size_t count = array.size() / sizeof(Float);
  double squares = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double value = element_at<Float>(array, i);
    squares += std::isfinite(value) ? value * value : 0;
  }
  return std::sqrt(squares / static_cast<double>(count));
}

template <class Float>
std::optional<std::string> compare_floats(std::string_view actual, std::string_view expected,
                                          const Tolerance& tolerance) {
  using enum Tolerance::Method;
  constexpr double kUsual = 1e-4;
  const Tolerance::Method method = tolerance.method;
  const double threshold =
      tolerance.threshold.value_or(method == Scaled && sizeof(Float) == 2 ? 1e-2 : kUsual);
  // A difference is allowed up to the larger of `floor` and `slope` times the expected value.
  const double slope = method == Scaled || method == Relative ? threshold : 0;
  std::optional<double> floor;
  const auto is_allowed = [&](double difference, double wanted) {
    if (difference <= slope * std::abs(wanted)) return true;
    // The root mean square takes another pass, which most arrays do not need.
    if (!floor) {
      floor = method == Relative ? kUsual : threshold;
      if (method == Scaled) *floor *= root_mean_square<Float>(expected);
    }
    return difference <= *floor;
  };

  double sum = 0;
  for (std::size_t i = 0; i < actual.size() / sizeof(Float); ++i) {
    const double is = element_at<Float>(actual, i);
    const double wanted = element_at<Float>(expected, i);
    const double difference = std::abs(is - wanted);
    if (std::isfinite(difference) && is_allowed(difference, wanted)) {
      sum += difference;
    } else if (is != wanted && !(std::isnan(is) && std::isnan(wanted))) {
      return fmt::format("element {} is {:.9g}, and should be {:.9g}", i, is, wanted);
    }
  }
  if (method != SumOfDifferences || sum <= threshold) return std::nullopt;
  return fmt::format("the differences add up to {:.3g}, and {:.3g} is allowed", sum, threshold);
}

}  // namespace

std::optional<ElementType> element_type_named(std::string_view name) {
  using enum ElementType::Kind;
  static const std::map<std::string_view, ElementType> types{
      {"bool", {Unsigned, 1}},   {"int8", {Signed, 1}},     {"int16", {Signed, 2}},
      {"int32", {Signed, 4}},    {"int64", {Signed, 8}},    {"uint8", {Unsigned, 1}},
      {"uint16", {Unsigned, 2}}, {"uint32", {Unsigned, 4}}, {"uint64", {Unsigned, 8}},
      {"half", {Float, 2}},      {"float", {Float, 4}},     {"double", {Float, 8}},
      {"float16", {Float, 2}},   {"float32", {Float, 4}},   {"float64", {Float, 8}},
      {"complex64", {Float, 4}}, {"complex128", {Float, 8}}};
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

void store_element(ElementType type, const Value& value, char* place) {
  // Every supported chip is little-endian, so an integer's low bytes come first.
  const auto store = [&](auto element) {
    std::memcpy(place, &element, std::min(type.bytes, sizeof element));
  };
  if (type.kind != ElementType::Kind::Float) {
    store(value.is_integer() ? value.integer() : Value(std::trunc(value.number())).integer());
  } else if (type.bytes == 2) {
    store(Eigen::half(static_cast<float>(value.number())));
  } else if (type.bytes == 4) {
    store(static_cast<float>(value.number()));
  } else {
    store(value.number());
  }
}

std::optional<std::string> find_difference(ElementType type, std::string_view actual,
                                           std::string_view expected, const Tolerance& tolerance) {
  if (actual == expected) return std::nullopt;
  if (type.kind != ElementType::Kind::Float) {
    const auto byte = std::ranges::mismatch(actual, expected).in1 - actual.begin();
    return fmt::format("{} {} differs", type.bytes == 1 ? "byte" : "element",
                       static_cast<std::size_t>(byte) / type.bytes);
  }
  if (type.bytes == 2) return compare_floats<Eigen::half>(actual, expected, tolerance);
  return (type.bytes == 4 ? compare_floats<float> : compare_floats<double>)(actual, expected,
                                                                            tolerance);
}

}  // namespace aoe::t1
