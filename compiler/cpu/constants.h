// The sizes in which the CPU families reckon memory.
#pragma once

#include <cstdint>

namespace aoe::compiler::cpu {

inline constexpr std::int64_t kFloatBytes = sizeof(float);
inline constexpr std::int64_t kLineFloats = 16;  ///< The floats in a cache line.

}  // namespace aoe::compiler::cpu
