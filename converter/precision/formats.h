// The precisions that a layer can run in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace aoe::precision {

enum class Format : std::uint8_t {
  Float32,
  BFloat16,
  Static8,
  Static7,
  Dynamic8,
  Dynamic7,
  Weights8,
  Weights4,
};

/// What a layer does to its input before it multiplies.
enum class InputRounding : std::uint8_t {
  None,
  BFloat16,
  Static,   ///< To bytes, with calibrated scales.
  Dynamic,  ///< To bytes, with a scale for each row that is found in each run.
};

struct FormatInfo {
  Format format;
  std::string_view name;  ///< For reports.
  InputRounding input;
  std::int64_t weight_bits;  ///< 0 if the weights are floats.

  [[nodiscard]] constexpr bool multiplies_bytes() const {
    return input == InputRounding::Static || input == InputRounding::Dynamic;
  }
};

inline constexpr auto kFormats = std::to_array<FormatInfo>({
    {Format::Float32, "float32", InputRounding::None, 0},
    {Format::BFloat16, "bfloat16", InputRounding::BFloat16, 0},
    {Format::Static8, "int8", InputRounding::Static, 8},
    {Format::Static7, "int8 with 7-bit weights", InputRounding::Static, 7},
    {Format::Dynamic8, "dynamic int8", InputRounding::Dynamic, 8},
    {Format::Dynamic7, "dynamic int8 with 7-bit weights", InputRounding::Dynamic, 7},
    {Format::Weights8, "float32 with 8-bit weights", InputRounding::None, 8},
    {Format::Weights4, "float32 with 4-bit weights", InputRounding::None, 4},
});

constexpr const FormatInfo& info_of(Format format) {
  return kFormats.at(static_cast<std::size_t>(format));
}

/// This many consecutive 4-bit weights share a scale.
inline constexpr std::int64_t kWeightBlock = 32;

}  // namespace aoe::precision
