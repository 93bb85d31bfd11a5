#include "target/extensions.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

#include "target/chip.h"

namespace aoe::target {
namespace {

struct NamedFeature {
  Feature feature;
  std::string_view name;
};

constexpr auto kFeatureNames = std::to_array<NamedFeature>({
    {Feature::Avx2, "avx2"},
    {Feature::Avx512, "avx512"},
    {Feature::Neon, "neon"},
    {Feature::FastBFloat16Dot, "amd_avx512_bf16"},
    {Feature::AmxBFloat16, "amx_bf16"},
    {Feature::AmxInt8, "amx_int8"},
    {Feature::Avx512Vnni, "avx512_vnni"},
    {Feature::AvxVnni, "avx_vnni"},
    {Feature::NeonDot, "neon_dot"},
});

#if defined(__x86_64__)
// From <asm/prctl.h>, which has them only since Linux 5.16.
constexpr int kGetSupportedStates = 0x1021;
constexpr int kRequestState = 0x1023;
/// The numbers of AMX's two parts of the processor's state, as XCR0 counts them.
constexpr unsigned kTileConfiguration = 17;
constexpr unsigned kTileData = 18;

struct Cpuid {
  explicit Cpuid(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }

  // They stay 0 if the CPU lacks the leaf.
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

bool has_bit(std::uint64_t bits, unsigned position) { return ((bits >> position) & 1U) != 0; }

bool amx_is_usable() {
  constexpr unsigned kAmxTile = 24;
  if (!has_bit(Cpuid(7).edx, kAmxTile)) return false;
  std::uint32_t enabled = 0;
  __asm__("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
  // A sandbox may show the host's XCR0, and yet lack the system call.
  std::uint64_t supported = 0;
  return has_bit(enabled, kTileConfiguration) && has_bit(enabled, kTileData) &&
         ::syscall(SYS_arch_prctl, kGetSupportedStates, &supported) == 0 &&
         has_bit(supported, kTileData);
}
#endif

}  // namespace

std::vector<std::string_view> feature_names(Features features) {
  std::vector<std::string_view> names;
  for (const auto& [feature, name] : kFeatureNames) {
    if (features.has(feature)) names.push_back(name);
  }
  return names;
}

std::optional<Feature> feature_named(std::string_view name) {
  const auto* found = std::ranges::find(kFeatureNames, name, &NamedFeature::name);
  return found == kFeatureNames.end() ? std::nullopt : std::optional{found->feature};
}

Features without(Features features, Features removed) {
  Features rest;
  for (const auto& [feature, name] : kFeatureNames) {
    if (features.has(feature) && !removed.has(feature)) rest.add({feature});
  }
  return rest;
}

#if defined(__x86_64__)
Features host_extensions() {
  constexpr unsigned kAvxVnni = 4;
  constexpr unsigned kAmxBFloat16 = 22;
  constexpr unsigned kAmxInt8 = 25;
  Features found;
  if (host_runs(Isa::Avx2) && has_bit(Cpuid(7, 1).eax, kAvxVnni)) found.add({Feature::AvxVnni});
  if (!host_runs(Isa::Avx512)) return found;
  if (__builtin_cpu_supports("avx512vnni")) found.add({Feature::Avx512Vnni});
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
    found.add({Feature::FastBFloat16Dot});
  }
  if (!amx_is_usable()) return found;
  const unsigned amx = Cpuid(7).edx;
  if (has_bit(amx, kAmxBFloat16)) found.add({Feature::AmxBFloat16});
  if (has_bit(amx, kAmxInt8)) found.add({Feature::AmxInt8});
  return found;
}

std::optional<std::string> request_amx() {
  if (::syscall(SYS_arch_prctl, kRequestState, std::uint64_t{kTileData}) == 0) return std::nullopt;
  const int cause = errno;
  return "Linux does not let this process use AMX: " +
         (cause == ENOSPC ? "one of its threads has a signal stack that is too small"
                          : std::generic_category().message(cause));
}
#else
Features host_extensions() {
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? Features{Feature::NeonDot} : Features{};
}

std::optional<std::string> request_amx() { return "only x86 has AMX"; }
#endif

}  // namespace aoe::target
