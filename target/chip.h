// The description of a CPU or a GPU, as far as kernels and the bank depend on it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "target/features.h"
#include "target/gpu.h"

namespace aoe::target {

/// A baseline of features, which is what the C compiler's flags, the kernel cache's folders and .om
/// files name. Generators ask the chip for a feature or a property instead.
enum class Isa : std::uint8_t { Avx2, Avx512, Neon };

struct Chip {
  std::string soc_version;
  Features features;
  std::int64_t l1_bytes = 0;  ///< Data cache of one core.
  std::int64_t l2_bytes = 0;  ///< L2 cache of one core.
  std::int64_t l3_bytes = 0;
  /// Set for a GPU. Of the fields above, only `soc_version` and `l2_bytes` (the whole L2) then
  /// apply.
  std::optional<Gpu> gpu;

  [[nodiscard]] std::optional<GpuApi> api() const {
    return gpu ? std::optional(gpu->api) : std::nullopt;
  }
  [[nodiscard]] bool has(Feature feature) const { return features.has(feature); }
  /// The highest baseline that its features include.
  [[nodiscard]] Isa isa() const {
    if (has(Feature::Avx512)) return Isa::Avx512;
    return has(Feature::Neon) ? Isa::Neon : Isa::Avx2;
  }

  [[nodiscard]] int vector_bits() const {
    if (has(Feature::Avx512)) return 512;
    return has(Feature::Neon) ? 128 : 256;
  }
  /// The floats in a vector register.
  [[nodiscard]] int lanes() const { return vector_bits() / 32; }
  [[nodiscard]] int vector_registers() const {
    return has(Feature::Avx512) || has(Feature::Neon) ? 32 : 16;
  }
  /// How many vector multiply-adds a typical core starts in a cycle.
  [[nodiscard]] int multiply_add_pipes() const { return has(Feature::Neon) ? 4 : 2; }
  /// Whether two vector adders work beside those, with the registers to use them. That is so on
  /// AMD's chips with AVX-512, which are also the ones with that feature.
  [[nodiscard]] bool has_separate_adders() const { return has(Feature::FastBFloat16Dot); }
  /// Whether it has stores that bypass the caches.
  [[nodiscard]] bool has_streaming_stores() const { return has(Feature::Avx2); }
};

/// The features that every chip with that baseline has.
Features features_of(Isa isa);
/// "avx2", "avx512" or "neon".
const char* isa_name(Isa isa);

/// Throws `std::invalid_argument` on a CPU with none of the instruction sets.
const Chip& host_chip();
/// The host's name and instruction set, with `generic_chip`'s cache sizes. That is enough to run
/// compiled kernels, and it spares loading the topology, which is slow on a large machine.
const Chip& host_chip_without_caches();
/// A typical chip with that instruction set.
Chip generic_chip(Isa isa);
/// Whether this machine can run code built for `isa`.
bool host_runs(Isa isa);

}  // namespace aoe::target
