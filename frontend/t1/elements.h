// The element types of a kernel's arguments and a program's outputs: writing and comparing them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/t1/value.h"

namespace aoe::t1 {

struct ElementType {
  enum class Kind : std::uint8_t { Signed, Unsigned, Float };
  Kind kind = Kind::Unsigned;
  std::size_t bytes = 1;
};

/// Takes T1's names without their vector width, such as "half", and NumPy's, such as "float16".
std::optional<ElementType> element_type_named(std::string_view name);

/// Writes the value as one element. Like a cast in C, it drops an integer's fraction and high bits.
void store_element(ElementType type, const Value& value, char* place);

/// How two arrays of floats are compared. Integers must always be equal.
struct Tolerance {
  enum class Method : std::uint8_t {
    /// Each difference, over the expected value or the root mean square of all, if that is larger.
    Scaled,
    SumOfDifferences,  ///< T1's AbsoluteDifference.
    Difference,        ///< T1's SideBySideComparison.
    Relative,          ///< T1's SideBySideRelativeComparison.
  };
  Method method = Method::Scaled;
  std::optional<double> threshold;  ///< Default: 1e-4, or 1e-2 for `Scaled` 16-bit floats.
};

/// Describes the first difference beyond the tolerance, if there is one. The arrays have equally
/// many bytes. A NaN equals only a NaN, and an infinity only itself.
std::optional<std::string> find_difference(ElementType type, std::string_view actual,
                                           std::string_view expected, const Tolerance& tolerance);

}  // namespace aoe::t1
