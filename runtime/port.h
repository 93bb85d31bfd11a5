// An input or output of a converted model.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace aoe::runtime {

struct ElementType {
  std::string_view name;  ///< NumPy's and PyTorch's: "float32".
  std::int64_t bytes = 0;
  std::int64_t onnx_type = 0;
};

/// In the order of the C API's `aoe_dtype`.
std::span<const ElementType> element_types();
/// Null if models cannot have this element type.
const ElementType* find_element_type(std::string_view name);
const ElementType* find_element_type(std::int64_t onnx_type);

/// Its elements are dense and row-major.
struct Port {
  std::string name;
  std::string dtype;
  std::vector<std::int64_t> shape;  ///< -1 where the size is open.
  /// If the input is used as indices, the rows of the smallest table that it indexes. Otherwise 0.
  std::int64_t rows = 0;
  std::vector<std::string> size_names;  ///< For each axis, if any is open. A name may be empty.
  bool any_rank = false;                ///< `shape` is empty, as even the rank is open.

  [[nodiscard]] bool is_open() const;
  [[nodiscard]] bool fits(std::span<const std::int64_t> sizes) const;
  /// "[batch,3,224,224]"
  [[nodiscard]] std::string shape_text() const;
  /// These two need a known dtype, and fixed sizes within the limits.
  [[nodiscard]] std::int64_t elements() const;
  [[nodiscard]] std::int64_t bytes() const;
  bool operator==(const Port&) const = default;
};

inline constexpr std::size_t kMostAxes = 16;
inline constexpr std::int64_t kMostElements = std::int64_t{1} << 40U;

/// Whether no size is negative, and no count of elements or bytes can overflow.
bool within_limits(std::span<const std::int64_t> shape);
/// "[1,3,224,224]"
std::string bracketed(std::span<const std::int64_t> shape);

}  // namespace aoe::runtime
