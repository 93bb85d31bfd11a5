// Names of CPU microarchitectures, from their CPUID or MIDR numbers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace aoe::target {

/// "intel-icelake-server", from CPUID's vendor string and its display family and model.
/// An unknown design is named by its numbers, so that it never shares a bank with another.
std::string x86_design(std::string_view vendor, unsigned family, unsigned model);
/// "arm-neoverse-v1", from the MIDR_EL1 register.
std::string arm_design(std::uint64_t midr);

}  // namespace aoe::target
