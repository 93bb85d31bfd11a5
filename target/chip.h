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
  std::int64_t l2_bytes = 0;  ///< L2 cache of one core.
  std::int64_t l3_bytes = 0;
  /// Set for a GPU. Of the fields above, only `soc_version` and `l2_bytes` (the whole L2) then
  /// apply.
  std::optional<Gpu> gpu;
  /// The chip runs `vdpbf16ps` at the rate of a float32 multiply-add. False on Intel, where it runs
  /// at half that rate and gains nothing.
  bool bfloat16_pairs = false;
  bool amx = false;  ///< AOE's kernels do not use AMX, but PyTorch's do.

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
/// The host's name and instruction set, with `generic_chip`'s cache sizes. That is enough to run
/// compiled kernels, and it spares loading the topology, which is slow on a large machine.
const Chip& host_chip_without_caches();
/// A typical chip with that instruction set.
Chip generic_chip(Isa isa);
/// Whether this machine can run code built for `isa`.
bool host_runs(Isa isa);

}  // namespace aoe::target
