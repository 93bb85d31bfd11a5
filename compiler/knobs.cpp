#include "compiler/knobs.h"

#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "compiler/ir/expr.h"

namespace aoe::compiler {

std::vector<std::int64_t> consecutive_values(std::int64_t first, std::int64_t last) {
  std::vector<std::int64_t> values{first};
  while (values.back() < last) values.push_back(values.back() + 1);
  return values;
}

std::vector<std::int64_t> powers_of_two(std::int64_t first, std::int64_t last) {
  std::vector<std::int64_t> values{first};
  while (values.back() * 2 <= last) values.push_back(values.back() * 2);
  return values;
}

void limit_to_extent(std::int64_t& value, std::span<const std::int64_t> values,
                     std::int64_t extent) {
  const auto enough = std::ranges::lower_bound(values, extent);
  if (enough != values.end()) value = std::min(value, *enough);
}

std::int64_t nearest_value(const search::Knob& knob, std::int64_t wanted) {
  const auto above = std::ranges::lower_bound(knob.values, wanted);
  if (above == knob.values.end()) return knob.values.back();
  if (*above == wanted || above == knob.values.begin()) return *above;
  const std::int64_t below = *std::prev(above);
  const double middle = std::sqrt(static_cast<double>(below) * static_cast<double>(*above));
  return static_cast<double>(wanted) < middle ? below : *above;
}

std::vector<std::int64_t> geometric_values(std::int64_t least, std::int64_t most) {
  std::vector<std::int64_t> values;
  for (std::uint64_t value = 1; values.empty() || values.back() < most;
       value += std::max<std::uint64_t>(std::bit_floor(value) / 2, 1)) {
    if (std::cmp_greater_equal(value, least)) values.push_back(static_cast<std::int64_t>(value));
  }
  return values;
}

double load_balance(std::int64_t tasks, int threads) {
  return to_double(tasks) / to_double(ir::round_up(tasks, threads));
}

std::int64_t product_of(std::span<const std::int64_t> extents) {
  return std::reduce(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies{});
}

}  // namespace aoe::compiler
