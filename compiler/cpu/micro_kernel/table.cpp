// To add an instruction, add a row here. If it needs a new `target::Feature`, target/chip.cpp must
// detect that, and runtime/om/table.cpp must store it.
#include "compiler/cpu/micro_kernel/table.h"

#include <array>

namespace aoe::compiler::cpu {
namespace {

// The float32 multiply-add must come first.
constexpr std::array kMicroKernels{
    MicroKernel{},
    MicroKernel{.operand = ir::kBFloat16,
                .terms = 2,
                .needs = {target::Feature::FastBFloat16Dot},
                .rate = 2,
                .lane_name = "pair",
                .pack = {{"pair_up", "#define pair_up(a, b) ((vec)((uvec)(a) >> 16 | (uvec)(b)))"}},
                .instruction = {{"dot_pairs", R"(INLINE vec dot_pairs(vec sum, vec a, vec b) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
})"}},
                .portable_instruction = R"(INLINE vec dot_pairs(vec sum, vec a, vec b) {
  sum += (vec)((uvec)a & 0xffff0000) * (vec)((uvec)b & 0xffff0000);
  return sum + (vec)((uvec)a << 16) * (vec)((uvec)b << 16);
})"},
};

}  // namespace

std::span<const MicroKernel> micro_kernels() { return kMicroKernels; }

const MicroKernel& best_micro_kernel(const target::Chip& chip, ir::Type operand) {
  const MicroKernel* best = &float32_micro_kernel();
  for (const MicroKernel& row : kMicroKernels) {
    if (row.operand == operand && chip.features.includes(row.needs) && row.rate > best->rate) {
      best = &row;
    }
  }
  return *best;
}

}  // namespace aoe::compiler::cpu
