#include "runtime/host/signal/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

namespace aoe::host {
namespace {

/// Up to this length, the plain sums are faster than Bluestein's algorithm.
constexpr std::size_t kMostSummed = 48;

/// Unlike `operator*`, this has no slow path for infinities.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// e^(-2πi k / n). It is exact on the axes, so a real signal's first and middle bins are real.
Complex unit_root(std::int64_t k, std::int64_t n) {
  constexpr std::array<Complex, 4> kQuarters{{{1, 0}, {0, -1}, {-1, 0}, {0, 1}}};
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  return times(kQuarters.at(4 * k / n), {std::cos(angle), -std::sin(angle)});
}

}  // namespace

Fourier::Fourier(std::int64_t length) {
  const auto count = static_cast<std::size_t>(length);
  const bool convolves = count > kMostSummed && !std::has_single_bit(count);
  roots_.resize(convolves ? std::bit_ceil(2 * count - 1) : count);
  for (std::int64_t k = 0; k < std::ssize(roots_); ++k)
    roots_[k] = unit_root(k, std::ssize(roots_));
  if (!convolves) return;
  filter_.resize(roots_.size());
  for (std::int64_t k = 0, square = 0; k < length;
       square = (square + 2 * k + 1) % (2 * length), ++k) {
    chirp_.push_back(unit_root(square, 2 * length));
    filter_[k] = filter_[(filter_.size() - k) % filter_.size()] =
        std::conj(chirp_.back()) / static_cast<double>(filter_.size());
  }
  transform_power_of_two(filter_);
}

void Fourier::transform_power_of_two(std::span<Complex> values) const {
  const std::size_t count = values.size();
  for (std::size_t i = 1, reversed = 0; i < count; ++i) {
    reversed ^= count - (count >> (std::countr_zero(i) + 1));
    if (i < reversed) std::swap(values[i], values[reversed]);
  }
  for (std::size_t half = 1; half < count; half *= 2) {
    const std::size_t step = count / (2 * half);
    for (std::size_t first = 0; first < count; first += 2 * half) {
      for (std::size_t k = 0; k < half; ++k) {
        const Complex turned = times(values[first + half + k], roots_[k * step]);
        values[first + half + k] = values[first + k] - turned;
        values[first + k] += turned;
      }
    }
  }
}

void Fourier::transform(std::span<Complex> values, std::int64_t wanted,
                        std::vector<Complex>& spare) const {
  const std::int64_t length = std::ssize(values);
  if (std::has_single_bit(values.size())) return transform_power_of_two(values);
  spare.assign(values.begin(), values.end());
  if (chirp_.empty()) {
    for (std::int64_t k = 0; k < wanted; ++k) {
      Complex sum;
      for (std::int64_t i = 0, turn = 0; i < length; ++i) {
        sum += times(spare[i], roots_[turn]);
        turn += turn + k < length ? k : k - length;
      }
      values[k] = sum;
    }
    return;
  }
  for (std::int64_t i = 0; i < length; ++i) spare[i] = times(spare[i], chirp_[i]);
  spare.resize(filter_.size());
  transform_power_of_two(spare);
  // Conjugating before and after a transform inverts it.
  for (std::size_t i = 0; i < spare.size(); ++i) spare[i] = std::conj(times(spare[i], filter_[i]));
  transform_power_of_two(spare);
  for (std::int64_t k = 0; k < wanted; ++k) values[k] = times(std::conj(spare[k]), chirp_[k]);
}

}  // namespace aoe::host
