// Which narrow types make a chip's products faster, by the table of micro-kernels.
#pragma once

#include "target/chip.h"

namespace aoe::compiler {

/// Whether rounding float32 operands to bfloat16 can gain time.
bool gains_from_bfloat16(const target::Chip& chip);
/// Whether it gains more than Winograd does in float32, on a 3×3 convolution.
bool bfloat16_beats_winograd(const target::Chip& chip);
/// Whether integer weights from -64 to 64 are multiplied faster than those of 8 bits.
bool gains_from_7_bit_weights(const target::Chip& chip);

}  // namespace aoe::compiler
