// The description of a CPU or a GPU, as far as kernels and the bank depend on it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "target/gpu.h"

namespace aoe::target {

enum class Isa : std::uint8_t { Avx2, Avx512, Neon };

struct Chip {
  std::string soc_version;
  Isa isa = Isa::Avx2;
  std::int64_t l1_bytes = 0;  ///< Data cache of one core.
  std::int64_t l2_bytes = 0;  ///< Of one core.
  std::int64_t l3_bytes = 0;
  /// Makes it a GPU, of which only `soc_version` and `l2_bytes`, its whole L2, mean anything above.
  std::optional<Gpu> gpu;
  /// It has `vdpbf16ps`, at the rate of a float32 multiply-add. Intel's is at half that, and no
  /// gain.
  bool bfloat16_pairs = false;
  bool amx = false;  ///< No kernel uses it, but PyTorch's do.

  [[nodiscard]] std::optional<GpuApi> api() const {
    return gpu ? std::optional(gpu->api) : std::nullopt;
  }
  /// Floats in a vector register.
  [[nodiscard]] int lanes() const {
    if (isa == Isa::Avx512) return 16;
    return isa == Isa::Avx2 ? 8 : 4;
  }
  [[nodiscard]] int vector_registers() const { return isa == Isa::Avx2 ? 16 : 32; }
};

/// "avx2", "avx512" or "neon".
const char* isa_name(Isa isa);

/// Throws `std::invalid_argument` on a CPU with none of the instruction sets.
const Chip& host_chip();
/// A typical chip with that instruction set.
Chip generic_chip(Isa isa);
/// Whether this machine can run code built for `isa`.
bool host_runs(Isa isa);

}  // namespace aoe::target
