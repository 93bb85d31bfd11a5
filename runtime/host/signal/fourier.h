// The discrete Fourier transform of any length, in O(n log n) and in float64.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace aoe::host {

using Complex = std::complex<double>;

class Fourier {
 public:
  explicit Fourier(std::int64_t length);

  /// The forward transform. Only the first `wanted` results are set. `spare` is working memory.
  void transform(std::span<Complex> values, std::int64_t wanted, std::vector<Complex>& spare) const;

 private:
  void transform_power_of_two(std::span<Complex> values) const;

  std::vector<Complex> roots_;  ///< Of unity: as many as the length, or as the padded length.
  /// For Bluestein's algorithm, which turns any other length into a convolution.
  std::vector<Complex> chirp_, filter_;
};

}  // namespace aoe::host
