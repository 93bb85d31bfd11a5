// The sizes of a float and of a cache line.
#pragma once

#include <cstdint>

namespace aoe::compiler::cpu {

inline constexpr std::int64_t kFloatBytes = sizeof(float);
inline constexpr std::int64_t kLineFloats = 16;  ///< The floats in a cache line.
inline constexpr std::int64_t kLineBytes = kLineFloats * kFloatBytes;

}  // namespace aoe::compiler::cpu
