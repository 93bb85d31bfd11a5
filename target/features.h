// The instruction-set extensions that a CPU may have.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace aoe::target {

enum class Feature : std::uint8_t {
  Avx2,    ///< With FMA and F16C.
  Avx512,  ///< F, VL, BW and DQ. A chip that has it has `Avx2` too.
  Neon,
  /// `vdpbf16ps` at the rate of a float32 multiply-add. Intel's chips do not count, because they
  /// run it at half that rate and gain nothing.
  FastBFloat16Dot,
  AmxBFloat16,  ///< A process may use AMX only after `request_amx`.
  AmxInt8,
  Avx512Vnni,
  AvxVnni,  ///< VNNI on 256-bit vectors. A chip with `Avx512` does not count.
  NeonDot,  ///< `sdot`
};

/// A set of features.
class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) bits_ |= 1U << static_cast<unsigned>(feature);
  }

  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }
  [[nodiscard]] constexpr bool has(Feature feature) const { return includes({feature}); }
  [[nodiscard]] constexpr bool includes(Features other) const {
    return (other.bits_ & ~bits_) == 0;
  }
  constexpr void add(Features other) { bits_ |= other.bits_; }
  bool operator==(const Features&) const = default;

 private:
  std::uint32_t bits_ = 0;
};

}  // namespace aoe::target
