// To add an instruction, add a row here. If it needs a new `target::Feature`, target/extensions.cpp
// must name and detect that.
#include "compiler/cpu/micro_kernel/table.h"

#include <array>

#include "compiler/cpu/micro_kernel/amx_instructions.h"
#include "target/extensions.h"

namespace aoe::compiler::cpu {
namespace {

using target::Feature;

constexpr std::string_view kPortableDotBytes = R"(INLINE ivec dot_bytes(ivec sum, vec a, vec b) {
  LOOP (int shift = 24; shift >= 0; shift -= 8)
    sum += (ivec)((uvec)a << shift >> 24) * ((ivec)((uvec)b << shift) >> 24);
  return sum;
})";

constexpr ir::Intrinsic kPairUp{"pair_up",
                                "#define pair_up(a, b) ((vec)((uvec)(a) >> 16 | (uvec)(b)))"};

// The float32 multiply-add must come first.
constexpr std::array kMicroKernels{
    MicroKernel{},
    MicroKernel{.operand = ir::kBFloat16,
                .terms = 2,
                .needs = {Feature::FastBFloat16Dot},
                .rate = 2,
                .lane_name = "pair",
                .pack = kPairUp,
                .instruction = {{"dot_pairs", R"(INLINE vec dot_pairs(vec sum, vec a, vec b) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
})"}},
                .portable_instruction = R"(INLINE vec dot_pairs(vec sum, vec a, vec b) {
  sum += (vec)((uvec)a & 0xffff0000) * (vec)((uvec)b & 0xffff0000);
  return sum + (vec)((uvec)a << 16) * (vec)((uvec)b << 16);
})"},
    MicroKernel{.name = "amx",
                .operand = ir::kBFloat16,
                .terms = 2,
                .needs = {Feature::AmxBFloat16},
                .rate = 16,
                .tiles = true,
                .unproven = true,
                .pack = kPairUp,
                .instruction = {{"tdpbf16ps", kAmxInstructions}},
                .portable_instruction = kAmxModel},
    MicroKernel{.name = "words",
                .operand = ir::kInt16,
                .sum = ir::kInt32,
                .terms = 2,
                .baseline = {Feature::Avx2},
                .rate = 1.63,
                .load_weights = {{"widen_weights", R"(INLINE vec widen_weights(const float* p) {
  vec v;
  __asm__("vpmovsxbw %1, %0" : "=v"(v) : "m"(*(const char(*)[2 * LANES])p));
  return v;
})"}},
                .instruction = {{"dot_words", R"(INLINE ivec dot_words(ivec sum, vec a, vec b) {
  ivec t;
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(t) : "v"(a), "v"(b));
  return sum;
})"}}},
    // The first instruction saturates at 16 bits, which two terms of 7-bit weights cannot reach.
    MicroKernel{.name = "bytes",
                .operand = ir::kUInt8,
                .sum = ir::kInt32,
                .terms = 4,
                .baseline = {Feature::Avx2},
                .rate = 1.95,
                .weight_bits = 7,
                .instruction = {{"dot_bytes", R"(INLINE ivec dot_bytes(ivec sum, vec a, vec b) {
  ivec t;
  __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
          : "+v"(sum), "=&v"(t) : "v"(a), "v"(b), "v"((ivec){0} + 0x10001));
  return sum;
})"}}},
    MicroKernel{.name = "short_sums",
                .operand = ir::kUInt8,
                .sum = ir::kInt32,
                .terms = 4,
                .baseline = {Feature::Avx2},
                .rate = 2.4,
                .weight_bits = 7,
                .short_sums = true,
                .instruction = {{"dot_short", R"(INLINE ivec dot_short(ivec sum, vec a, vec b) {
  ivec t;
  __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sum), "=&v"(t) : "v"(a), "v"(b));
  return sum;
})"}}},
    MicroKernel{.name = "vnni",
                .operand = ir::kUInt8,
                .sum = ir::kInt32,
                .terms = 4,
                .needs = {Feature::Avx512Vnni},
                .rate = 4,
                .unproven = true,
                .instruction = {{"dot_bytes", R"(INLINE ivec dot_bytes(ivec sum, vec a, vec b) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
})"}},
                .portable_instruction = kPortableDotBytes},
    // Without the prefix, assemblers choose the AVX-512 encoding.
    MicroKernel{.name = "vnni",
                .operand = ir::kUInt8,
                .sum = ir::kInt32,
                .terms = 4,
                .needs = {Feature::AvxVnni},
                .rate = 4,
                .unproven = true,
                .instruction = {{"dot_bytes", R"(INLINE ivec dot_bytes(ivec sum, vec a, vec b) {
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
})"}},
                .portable_instruction = kPortableDotBytes},
    MicroKernel{.name = "amx",
                .operand = ir::kUInt8,
                .sum = ir::kInt32,
                .terms = 4,
                .needs = {Feature::AmxInt8},
                .rate = 32,
                .tiles = true,
                .unproven = true,
                .instruction = {{"tdpbusd", kAmxInstructions}},
                .portable_instruction = kAmxModel},
    MicroKernel{.name = "words",
                .operand = ir::kInt16,
                .sum = ir::kInt32,
                .terms = 2,
                .baseline = {Feature::Neon},
                .rate = 0.5,
                .load_weights = {{"widen_weights", R"(INLINE vec widen_weights(const float* p) {
  vec v;
  __asm__("sxtl %0.8h, %1.8b" : "=w"(v) : "w"(*(const double*)p));
  return v;
})"}},
                .instruction = {{"dot_words", R"(INLINE ivec dot_words(ivec sum, vec a, vec b) {
  ivec low, high;
  __asm__("smull %0.4s, %2.4h, %3.4h\n\tsmull2 %1.4s, %2.8h, %3.8h\n\taddp %0.4s, %0.4s, %1.4s"
          : "=&w"(low), "=w"(high) : "w"(a), "w"(b));
  return sum + low;
})"}}},
    // `sdot` is given by its encoding, as clang's assembler refuses it without a compiler flag.
    MicroKernel{
        .name = "sdot",
        .operand = ir::kInt8,
        .sum = ir::kInt32,
        .terms = 4,
        .needs = {Feature::NeonDot},
        .rate = 4,
        .unproven = true,
        .instruction = {{"dot_signed", R"(__asm__(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"
        "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n.set .Lv\\n, \\n\n.endr");
INLINE ivec dot_signed(ivec sum, vec a, vec b) {
  __asm__(".inst 0x4e809400 | (.L%1 << 5) | (.L%2 << 16) | .L%0" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
})"}},
        .portable_instruction = R"(INLINE ivec dot_signed(ivec sum, vec a, vec b) {
  LOOP (int shift = 24; shift >= 0; shift -= 8)
    sum += ((ivec)((uvec)a << shift) >> 24) * ((ivec)((uvec)b << shift) >> 24);
  return sum;
})"},
};

}  // namespace

std::span<const MicroKernel> micro_kernels() { return kMicroKernels; }

const MicroKernel& best_micro_kernel(const target::Chip& chip, ir::Type operand) {
  const MicroKernel* best = &float32_micro_kernel();
  for (const MicroKernel& row : kMicroKernels) {
    if (row.operand == operand && row.runs_on(chip) && row.rate > best->rate) {
      best = &row;
    }
  }
  return *best;
}

const MicroKernel& best_vector_micro_kernel(target::Chip chip, ir::Type operand) {
  chip.features = target::without(chip.features, target::kAmx);
  return best_micro_kernel(chip, operand);
}

}  // namespace aoe::compiler::cpu
