// Names of CPU microarchitectures, from their CPUID or MIDR numbers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace aoe::target {

/// "intel-icelake-server", from CPUID's vendor string and its display family and model.
/// An unknown design is named by its numbers, so that it never shares a bank with another.
std::string x86_design(std::string_view vendor, unsigned family, unsigned model);

/// Registers of CPUID's leaf 7, which lists the extensions.
struct X86Extensions {
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  unsigned subleaf_1_eax = 0;
};
/// A hypervisor may present an older model than the chip's, and still pass its extensions on. If
/// `design` lacks one of them, this gives the first later server design that has them all.
std::string corrected_x86_design(std::string design, const X86Extensions& extensions);

/// "arm-neoverse-v1", from the MIDR_EL1 register.
std::string arm_design(std::uint64_t midr);

}  // namespace aoe::target
