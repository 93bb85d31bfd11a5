#include "compiler/narrow_arithmetic.h"

#include <algorithm>

#include "compiler/cpu/micro_kernel/table.h"

namespace aoe::compiler {

bool gains_from_bfloat16(const target::Chip& chip) {
  return cpu::best_micro_kernel(chip, ir::kBFloat16).rate > cpu::float32_micro_kernel().rate;
}

bool bfloat16_beats_winograd(const target::Chip& chip) {
  // F(4×4, 3×3) needs a quarter of the multiplications.
  constexpr double kWinogradGain = 4;
  return cpu::best_micro_kernel(chip, ir::kBFloat16).rate > kWinogradGain;
}

bool gains_from_7_bit_weights(const target::Chip& chip) {
  const auto best_rate = [&](std::int64_t bits) {
    double rate = 0;
    for (const cpu::MicroKernel& row : cpu::micro_kernels()) {
      if (row.sum == ir::kInt32 && row.runs_on(chip) && row.weight_bits >= bits) {
        rate = std::max(rate, row.rate);
      }
    }
    return rate;
  };
  return best_rate(7) > best_rate(8);
}

}  // namespace aoe::compiler
