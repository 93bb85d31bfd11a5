#include "target/microarchitecture.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace aoe::target {
namespace {

struct Design {
  unsigned group;  ///< The x86 family, or the Arm implementer.
  unsigned first;  ///< A range of x86 models, or of Arm part numbers.
  unsigned last;
  std::string_view name;
};

constexpr auto kIntel = std::to_array<Design>({
    {6, 0x3c, 0x3c, "haswell"},        {6, 0x3f, 0x3f, "haswell"},
    {6, 0x45, 0x46, "haswell"},        {6, 0x3d, 0x3d, "broadwell"},
    {6, 0x47, 0x47, "broadwell"},      {6, 0x4f, 0x4f, "broadwell"},
    {6, 0x56, 0x56, "broadwell"},      {6, 0x4e, 0x4e, "skylake"},
    {6, 0x5e, 0x5e, "skylake"},        {6, 0x8e, 0x8e, "skylake"},
    {6, 0x9e, 0x9e, "skylake"},        {6, 0xa5, 0xa6, "skylake"},
    {6, 0x55, 0x55, "skylake-server"}, {6, 0x6a, 0x6c, "icelake-server"},
    {6, 0x7d, 0x7e, "icelake"},        {6, 0x8c, 0x8d, "tigerlake"},
    {6, 0xa7, 0xa7, "rocketlake"},     {6, 0x97, 0x97, "alderlake"},
    {6, 0x9a, 0x9a, "alderlake"},      {6, 0xb7, 0xb7, "raptorlake"},
    {6, 0xba, 0xba, "raptorlake"},     {6, 0xbf, 0xbf, "raptorlake"},
    {6, 0xaa, 0xac, "meteorlake"},     {6, 0xbd, 0xbd, "lunarlake"},
    {6, 0xc5, 0xc6, "arrowlake"},      {6, 0x8f, 0x8f, "sapphirerapids"},
    {6, 0xcf, 0xcf, "emeraldrapids"},  {6, 0xad, 0xae, "graniterapids"},
    {6, 0xaf, 0xaf, "sierraforest"},
});

constexpr auto kAmd = std::to_array<Design>({
    {0x17, 0x00, 0x2f, "zen1"},
    {0x17, 0x30, 0xaf, "zen2"},
    {0x19, 0x00, 0x0f, "zen3"},
    {0x19, 0x20, 0x5f, "zen3"},
    {0x19, 0x10, 0x1f, "zen4"},
    {0x19, 0x60, 0xaf, "zen4"},
    {0x1a, 0x00, 0x4f, "zen5"},
    {0x1a, 0x60, 0x7f, "zen5"},
});

constexpr auto kArm = std::to_array<Design>({
    {0x41, 0xd03, 0xd03, "arm-cortex-a53"},
    {0x41, 0xd05, 0xd05, "arm-cortex-a55"},
    {0x41, 0xd08, 0xd08, "arm-cortex-a72"},
    {0x41, 0xd0b, 0xd0b, "arm-cortex-a76"},
    {0x41, 0xd41, 0xd42, "arm-cortex-a78"},
    {0x41, 0xd0c, 0xd0c, "arm-neoverse-n1"},
    {0x41, 0xd49, 0xd49, "arm-neoverse-n2"},
    {0x41, 0xd40, 0xd40, "arm-neoverse-v1"},
    {0x41, 0xd4f, 0xd4f, "arm-neoverse-v2"},
    {0x46, 0x001, 0x001, "fujitsu-a64fx"},
    {0x48, 0xd01, 0xd01, "hisilicon-tsv110"},
    {0x61, 0x022, 0x029, "apple-m1"},
    {0x61, 0x032, 0x039, "apple-m2"},
    {0xc0, 0xac3, 0xac4, "ampere-one"},
});

struct Generation {
  std::string_view design;
  X86Extensions added;  ///< An extension that no earlier design has, if there is one.
};

/// Each vendor's server designs, oldest first.
constexpr auto kGenerations = std::to_array<Generation>({
    {"intel-haswell", {}},
    {"intel-broadwell", {}},
    {"intel-skylake-server", {.ebx = 1U << 16U}},  // AVX-512
    {"intel-icelake-server", {.ecx = 1U << 6U}},   // VBMI2
    {"intel-sapphirerapids", {.edx = 1U << 24U}},  // AMX
    {"intel-emeraldrapids", {}},
    {"intel-graniterapids", {.subleaf_1_eax = 1U << 21U}},  // AMX for float16
    {"amd-zen1", {}},
    {"amd-zen2", {.ebx = 1U << 24U}},  // CLWB
    {"amd-zen3", {.ecx = 1U << 9U}},   // VAES
    {"amd-zen4", {.ebx = 1U << 16U}},  // AVX-512
    {"amd-zen5", {.edx = 1U << 8U}},   // VP2INTERSECT
});

template <std::size_t N>
std::string find_design(const std::array<Design, N>& designs, unsigned group, unsigned number,
                        const std::string& unknown) {
  for (const Design& design : designs) {
    if (design.group == group && design.first <= number && number <= design.last) {
      return std::string(design.name);
    }
  }
  return unknown;
}

}  // namespace

std::string x86_design(std::string_view vendor, unsigned family, unsigned model) {
  const std::string numbers = fmt::format("family{}-model{}", family, model);
  if (vendor == "GenuineIntel") return "intel-" + find_design(kIntel, family, model, numbers);
  if (vendor == "AuthenticAMD") return "amd-" + find_design(kAmd, family, model, numbers);
  return (vendor == "HygonGenuine" ? "hygon-" : "x86-") + numbers;
}

std::string corrected_x86_design(std::string design, const X86Extensions& extensions) {
  const std::string vendor = design.substr(0, design.find('-'));
  for (const auto* later = std::ranges::find(kGenerations, design, &Generation::design);
       later != kGenerations.end() && later->design.starts_with(vendor); ++later) {
    const X86Extensions& added = later->added;
    if (((added.ebx & extensions.ebx) | (added.ecx & extensions.ecx) |
         (added.edx & extensions.edx) | (added.subleaf_1_eax & extensions.subleaf_1_eax)) != 0) {
      design = later->design;
    }
  }
  return design;
}

std::string arm_design(std::uint64_t midr) {
  const auto implementer = static_cast<unsigned>((midr >> 24U) & 0xffU);
  const auto part = static_cast<unsigned>((midr >> 4U) & 0xfffU);
  return find_design(kArm, implementer, part,
                     fmt::format("aarch64-{:02x}-{:03x}", implementer, part));
}

}  // namespace aoe::target
