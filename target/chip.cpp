#include "target/chip.h"

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <stdexcept>

#include "target/extensions.h"
#include "target/microarchitecture.h"

#if defined(__x86_64__)
#include <cpuid.h>

#include <cstring>
#endif

namespace aoe::target {
namespace {

constexpr std::int64_t kKiB = 1024;

#if defined(__x86_64__)
std::string host_design() {
  std::array<unsigned, 4> r{};
  __cpuid(0, r[3], r[0], r[2], r[1]);  // The vendor is spelled across EBX, EDX and ECX.
  std::string vendor(12, ' ');
  std::memcpy(vendor.data(), r.data(), vendor.size());
  __cpuid(1, r[0], r[1], r[2], r[3]);
  unsigned family = (r[0] >> 8U) & 0xfU;
  if (family == 0xf) family += (r[0] >> 20U) & 0xffU;
  const unsigned model = ((r[0] >> 4U) & 0xfU) | ((r[0] >> 12U) & 0xf0U);
  X86Extensions extensions;
  unsigned last_subleaf = 0;
  __get_cpuid_count(7, 0, &last_subleaf, &extensions.ebx, &extensions.ecx, &extensions.edx);
  if (last_subleaf > 0) __get_cpuid_count(7, 1, &extensions.subleaf_1_eax, &r[1], &r[2], &r[3]);
  return corrected_x86_design(x86_design(vendor, family, model), extensions);
}
#else
std::string host_design() {
  std::uint64_t midr = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") >> std::hex >> midr;
  return arm_design(midr);
}
#endif

Chip detect_chip() {
  for (const Isa isa : {Isa::Avx512, Isa::Avx2, Isa::Neon}) {
    if (!host_runs(isa)) continue;
    Chip chip = generic_chip(isa);
    chip.soc_version = fmt::format("{}-{}", host_design(), isa_name(isa));
    chip.features.add(host_extensions());
    if (isa == Isa::Avx512) chip.features = without(chip.features, {Feature::AvxVnni});
    return chip;
  }
  throw std::invalid_argument(
      "this CPU has neither AVX2 with FMA nor NEON, and AOE's kernels need one of them. In a "
      "virtual machine, pass the host's CPU model through.");
}

}  // namespace

Features features_of(Isa isa) {
  if (isa == Isa::Avx512) return {Feature::Avx2, Feature::Avx512};
  return {isa == Isa::Avx2 ? Feature::Avx2 : Feature::Neon};
}

const char* isa_name(Isa isa) {
  if (isa == Isa::Avx512) return "avx512";
  return isa == Isa::Avx2 ? "avx2" : "neon";
}

const Chip& host_chip_without_caches() {
  static const Chip chip = detect_chip();
  return chip;
}

Chip generic_chip(Isa isa) {
  constexpr std::int64_t kMiB = kKiB * kKiB;
  const Features features = features_of(isa);
  if (isa == Isa::Avx512) return {"x86-64-v4", features, 32 * kKiB, kMiB, 32 * kMiB};
  if (isa == Isa::Avx2) return {"x86-64-v3", features, 32 * kKiB, 512 * kKiB, 16 * kMiB};
  return {"armv8-a", features, 64 * kKiB, kMiB, 16 * kMiB};
}

bool host_runs([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  // These built-ins also check that the operating system saves the vector registers.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return avx2 && (isa == Isa::Avx2 || (isa == Isa::Avx512 && avx512));
#elif defined(__aarch64__)
  return isa == Isa::Neon;
#else
  return false;
#endif
}

}  // namespace aoe::target
