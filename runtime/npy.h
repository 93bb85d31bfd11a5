// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace aoe::runtime {

/// Row-major and little-endian.
struct Array {
  std::string dtype;  ///< NumPy's name for it, which may be one that no model takes: "float64".
  std::vector<std::int64_t> shape;
  std::vector<char> data;
  bool operator==(const Array&) const = default;
};

/// Accepts numbers and booleans, in C or Fortran order and of either endianness. Throws
/// `std::invalid_argument` with the cause only.
Array parse_npy(std::string_view bytes);
/// Like `parse_npy`, but errors name the file.
Array read_npy(const std::filesystem::path& path);

/// The bytes of the array's .npy file. NumPy has no bfloat16, so that is widened to float32.
std::string to_npy(const Array& array);

}  // namespace aoe::runtime
