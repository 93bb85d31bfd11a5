// Element types, shapes and layouts of tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace aoe::graph {

using Dims = std::vector<std::int64_t>;

enum class DType : std::uint8_t { Float32, Int64, Bool, Int32, Int8, Uint8, BFloat16, Float16 };

bool is_float(DType dtype);
/// Whether it is int8 or uint8.
inline bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::Uint8; }

std::int64_t element_bytes(DType dtype);
/// PyTorch's and NumPy's spelling: "float32".
std::string_view dtype_name(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

/// Strides count elements and are never negative. A blocked layout is a tensor of higher rank.
struct TensorType {
  DType dtype = DType::Float32;
  Dims shape;
  Dims strides;

  [[nodiscard]] std::size_t rank() const { return shape.size(); }
  [[nodiscard]] std::int64_t elements() const;
  /// The number of elements from the first to the last that the strides reach; 0 for an empty
  /// tensor.
  [[nodiscard]] std::int64_t span() const;
  /// The size of a buffer that holds the tensor.
  [[nodiscard]] std::int64_t span_bytes() const { return span() * element_bytes(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// 0, 1, ..., rank − 1.
Dims all_axes(std::size_t rank);

/// Row-major.
TensorType contiguous(Dims shape, DType dtype = DType::Float32);
/// Axis 1 is innermost, and the others are row-major.
TensorType channels_last(Dims shape, DType dtype = DType::Float32);

/// Within these limits, no count of elements or bytes overflows.
inline constexpr std::size_t kMaxRank = 16;
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;

/// Throws `std::invalid_argument` on a malformed type, or one beyond the limits.
void validate(const TensorType& type);
/// "8x64x56x56", or "scalar".
std::string shape_text(const Dims& shape);

}  // namespace aoe::graph
