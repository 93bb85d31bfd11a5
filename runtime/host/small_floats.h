// The floating-point formats of 16 bits and fewer.
#pragma once

#include <cstdint>

#include "runtime/host/types.h"

namespace aoe::host {

/// The attributes of `Cast`. They concern only the formats of 8 bits.
struct Rounding {
  enum class Mode : std::uint8_t { Up, Down, Nearest };
  bool saturate = true;
  Mode power_of_two = Mode::Up;  ///< For float8e8m0. The others round to the nearest even.
};

void decode_floats(ElementType type, const char* from, double* to, std::int64_t count);
void encode_floats(ElementType type, const double* from, char* to, std::int64_t count,
                   Rounding rounding);

}  // namespace aoe::host
