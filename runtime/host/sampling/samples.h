// Points between an image's pixels, each as a weighted sum of pixels. All channels share them.
#pragma once

#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "runtime/host/implementation.h"

namespace aoe::host {

/// The pixels along one axis that a point reads.
struct Taps {
  int count = 0;
  std::array<int64_t, 4> indices{};
  std::array<double, 4> weights{};

  /// Ignores a pixel outside the axis.
  void add(int64_t index, double weight, int64_t size) {
    if (index < 0 || index >= size) return;
    indices.at(count) = index;
    weights.at(count++) = weight;
  }
};

/// Brings any coordinate within the range of an int64. NaN goes far outside the image.
inline double bounded(double coordinate) {
  return std::fmin(std::fmax(coordinate, -0x1p52), 0x1p52);
}

/// Linear interpolation, with zeros outside the axis.
Taps linear_taps(double coordinate, int64_t size);

class Samples {
 public:
  explicit Samples(Dims sizes) : sizes_(std::move(sizes)) {}

  /// Adds a term to the current point. There are taps for each axis.
  void add(std::span<const Taps> taps, double weight = 1) { add_from(taps, 0, 0, weight); }
  void end_point() { ends_.push_back(terms_.size()); }
  void clear();

  /// Writes each point of a float32 or float64 image that starts at `from`, to `y` from `to` on.
  /// With `greatest`, a point is its greatest term.
  void read(const Value& x, int64_t from, const Value& y, int64_t to, bool greatest = false) const;

 private:
  struct Term {
    int64_t offset;
    double weight;
  };

  void add_from(std::span<const Taps> taps, std::size_t axis, int64_t offset, double weight);
  template <class T>
  void read_as(const T* image, T* out, bool greatest) const;

  Dims sizes_;
  std::vector<Term> terms_;
  std::vector<std::size_t> ends_;
};

/// As float32 if it is a float of at most 32 bits, and otherwise as float64.
inline Value as_reals(const Value& x) {
  return cast(x, computing_type(x.type) == kFloat ? kFloat : kDouble);
}

}  // namespace aoe::host
