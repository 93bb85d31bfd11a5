// AMX's instructions as C for generated kernels, and a model of them in plain C for tests.
#pragma once

#include <string_view>

namespace aoe::compiler::cpu {

/// Each macro has its instruction's name. Tiles are given by literal numbers, and strides in bytes.
/// `aoe_amx` tells the host to ask for Linux's permission: see runtime/abi.h.
inline constexpr std::string_view kAmxInstructions = R"c(const long aoe_amx = 1;
#define ldtilecfg(p) __asm__ volatile("ldtilecfg (%0)" :: "r"(p) : "memory")
#define tilerelease() __asm__ volatile("tilerelease" ::)
#define tilezero(t) __asm__ volatile("tilezero %%tmm" #t ::)
#define TILE_MOVE(text, p, stride) __asm__ volatile(text :: "r"(p), "r"((long)(stride)) : "memory")
#define tileloadd(t, p, stride) TILE_MOVE("tileloadd (%0,%1,1), %%tmm" #t, p, stride)
#define tileloaddt1(t, p, stride) TILE_MOVE("tileloaddt1 (%0,%1,1), %%tmm" #t, p, stride)
#define tilestored(t, p, stride) TILE_MOVE("tilestored %%tmm" #t ", (%0,%1,1)", p, stride)
#define tdpbf16ps(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)
#define tdpbusd(c, a, b) __asm__ volatile("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::))c";

/// Follows the pseudocode and the exceptions in Intel's manual, for one thread. It traps where the
/// hardware would fault, and also if a configuration is loaded before the last one was released.
inline constexpr std::string_view kAmxModel = R"c(static struct {
  long configured, rows[8], bytes[8];
  union { unsigned char u8[64]; signed char i8[64]; unsigned u32[16]; float f32[16]; } row[8][16];
} amx;
#define AMX_REQUIRE(condition) if (!(condition)) __builtin_trap()
NOINLINE void amx_clear(int t) {
  LOOP (int i = 0; i < 256; ++i) amx.row[t][i / 16].u32[i % 16] = 0;
}
NOINLINE void ldtilecfg(const void* configuration) {
  const unsigned char* p = configuration;
  AMX_REQUIRE(!amx.configured && p[0] == 1);
  LOOP (int i = 1; i < 64; ++i) AMX_REQUIRE(p[i] == 0 || (i >= 16 && i < 32) || (i >= 48 && i < 56));
  LOOP (int t = 0; t < 8; ++t) {
    amx.rows[t] = p[48 + t], amx.bytes[t] = p[16 + 2 * t] + 256 * p[17 + 2 * t];
    AMX_REQUIRE(amx.rows[t] <= 16 && amx.bytes[t] <= 64 && !amx.rows[t] == !amx.bytes[t]);
    amx_clear(t);
  }
  amx.configured = 1;
}
#define tilerelease() (amx.configured = 0)
NOINLINE void amx_check(int t) {
  AMX_REQUIRE(amx.configured && t >= 0 && t < 8 && amx.rows[t] > 0 && amx.bytes[t] % 4 == 0);
}
#define tilezero(t) (amx_check(t), amx_clear(t))
NOINLINE void tileloadd(int t, const void* p, long stride) {
  tilezero(t);
  LOOP (long r = 0; r < amx.rows[t]; ++r)
    LOOP (long i = 0; i < amx.bytes[t]; ++i) amx.row[t][r].u8[i] = ((const char*)p)[r * stride + i];
}
#define tileloaddt1 tileloadd
NOINLINE void tilestored(int t, void* p, long stride) {
  amx_check(t);
  LOOP (long r = 0; r < amx.rows[t]; ++r)
    LOOP (long i = 0; i < amx.bytes[t]; ++i) ((char*)p)[r * stride + i] = amx.row[t][r].u8[i];
}
NOINLINE void amx_check_product(int c, int a, int b) {
  amx_check(c), amx_check(a), amx_check(b);
  AMX_REQUIRE(c != a && c != b && a != b && amx.rows[c] == amx.rows[a]);
  AMX_REQUIRE(amx.bytes[c] == amx.bytes[b] && amx.bytes[a] == 4 * amx.rows[b]);
}
INLINE float amx_flush(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0.0f : x; }
INLINE float amx_half(unsigned lane, int odd) {
  union { unsigned bits; float value; } x = {odd ? lane & 0xffff0000 : lane << 16};
  return amx_flush(x.value);
}
// The even and the odd terms are summed apart, from zero. Denormals count as zero throughout.
NOINLINE void tdpbf16ps(int c, int a, int b) {
  amx_check_product(c, a, b);
  LOOP (long m = 0; m < amx.rows[c]; ++m)
    LOOP (long n = 0; n < amx.bytes[c] / 4; ++n) {
      float sum[2] = {0, 0};
      LOOP (long k = 0; k < 2 * amx.rows[b]; ++k)
        sum[k & 1] = amx_flush(__builtin_fmaf(amx_half(amx.row[a][m].u32[k / 2], k & 1),
                                              amx_half(amx.row[b][k / 2].u32[n], k & 1), sum[k & 1]));
      amx.row[c][m].f32[n] = amx_flush(amx_flush(amx.row[c][m].f32[n]) + amx_flush(sum[0] + sum[1]));
    }
}
NOINLINE void tdpbusd(int c, int a, int b) {
  amx_check_product(c, a, b);
  LOOP (long m = 0; m < amx.rows[c]; ++m)
    LOOP (long n = 0; n < amx.bytes[c] / 4; ++n)
      LOOP (long k = 0; k < amx.bytes[a]; ++k)
        amx.row[c][m].u32[n] += amx.row[a][m].u8[k] * amx.row[b][k / 4].i8[4 * n + k % 4];
})c";

}  // namespace aoe::compiler::cpu
