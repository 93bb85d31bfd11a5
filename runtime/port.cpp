#include "runtime/port.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace aoe::runtime {

std::span<const ElementType> element_types() {
  static constexpr auto kTypes = std::to_array<ElementType>({{"float32", 4, 1},
                                                             {"int64", 8, 7},
                                                             {"bool", 1, 9},
                                                             {"int32", 4, 6},
                                                             {"int8", 1, 3},
                                                             {"uint8", 1, 2},
                                                             {"bfloat16", 2, 16},
                                                             {"float16", 2, 10},
                                                             {"float64", 8, 11},
                                                             {"int16", 2, 5},
                                                             {"uint16", 2, 4},
                                                             {"uint32", 4, 12},
                                                             {"uint64", 8, 13},
                                                             {"float8_e4m3fn", 1, 17},
                                                             {"float8_e4m3fnuz", 1, 18},
                                                             {"float8_e5m2", 1, 19},
                                                             {"float8_e5m2fnuz", 1, 20},
                                                             {"uint4", 1, 21},
                                                             {"int4", 1, 22},
                                                             {"float4_e2m1fn", 1, 23},
                                                             {"float8_e8m0fnu", 1, 24},
                                                             {"uint2", 1, 25},
                                                             {"int2", 1, 26},
                                                             {"float6_e2m3fn", 1, 27},
                                                             {"float6_e3m2fn", 1, 28}});
  return kTypes;
}

const ElementType* find_element_type(std::string_view name) {
  const auto found = std::ranges::find(element_types(), name, &ElementType::name);
  return found == element_types().end() ? nullptr : &*found;
}

const ElementType* find_element_type(std::int64_t onnx_type) {
  const auto found = std::ranges::find(element_types(), onnx_type, &ElementType::onnx_type);
  return found == element_types().end() ? nullptr : &*found;
}

bool Port::is_open() const { return any_rank || std::ranges::count(shape, -1) > 0; }

bool Port::fits(std::span<const std::int64_t> sizes) const {
  return any_rank || std::ranges::equal(shape, sizes, [](std::int64_t own, std::int64_t size) {
           return own == size || own == -1;
         });
}

std::string Port::shape_text() const {
  if (any_rank) return "any shape";
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) {
    const bool named = sizes.size() < size_names.size() && !size_names[sizes.size()].empty();
    const std::string open = named ? size_names[sizes.size()] : "?";
    sizes.push_back(size >= 0 ? std::to_string(size) : open);
  }
  return fmt::format("[{}]", fmt::join(sizes, ","));
}

std::int64_t Port::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

std::int64_t Port::bytes() const { return elements() * find_element_type(dtype)->bytes; }

bool within_limits(std::span<const std::int64_t> shape) {
  std::int64_t room = kMostElements;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > room) return false;
    room /= std::max<std::int64_t>(size, 1);
  }
  return shape.size() <= kMostAxes;
}

std::string bracketed(std::span<const std::int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ","));
}

}  // namespace aoe::runtime
