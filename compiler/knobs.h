// Helpers for the families' knobs and cost estimates.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "search/space.h"

namespace aoe::compiler {

/// `first`, `first` + 1, … up to `last`. It includes `first` in any case.
std::vector<std::int64_t> consecutive_values(std::int64_t first, std::int64_t last);
/// `first`, 2 · `first`, … up to `last`. It includes `first` in any case.
std::vector<std::int64_t> powers_of_two(std::int64_t first, std::int64_t last);
/// Two values for each doubling (1, 2, 3, 4, 6, 8, 12, …), from `least` to the first value that
/// reaches `most`.
std::vector<std::int64_t> geometric_values(std::int64_t least, std::int64_t most);
/// The value of `knob` that is nearest to `wanted` by ratio.
std::int64_t nearest_value(const search::Knob& knob, std::int64_t wanted);
/// Lowers `value` to the smallest of the ascending `values` that covers `extent`, if there is one.
void limit_to_extent(std::int64_t& value, std::span<const std::int64_t> values,
                     std::int64_t extent);

/// Converts between a tiling and a struct that has a field for each knob.
template <typename Struct, std::size_t kCount>
struct KnobFields {
  std::array<std::int64_t Struct::*, kCount> fields;  ///< In the order of the knobs.

  [[nodiscard]] Struct unpack(const search::Tiling& tiling) const {
    Struct values;
    for (std::size_t i = 0; i < kCount; ++i) values.*fields[i] = tiling[i];
    return values;
  }
  [[nodiscard]] search::Tiling pack(const Struct& values) const {
    search::Tiling tiling;
    for (const auto field : fields) tiling.push_back(values.*field);
    return tiling;
  }
  [[nodiscard]] std::size_t index_of(std::int64_t Struct::* field) const {
    return static_cast<std::size_t>(std::ranges::find(fields, field) - fields.begin());
  }
};

/// The share of the threads' time that is spent working, when they run `tasks` equal tasks.
double load_balance(std::int64_t tasks, int threads);
std::int64_t product_of(std::span<const std::int64_t> extents);
inline double to_double(std::int64_t value) { return static_cast<double>(value); }

}  // namespace aoe::compiler
