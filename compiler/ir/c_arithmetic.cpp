// The functions that only some chains call: rounding, sines, powers, int64 and random numbers.
#include <fmt/format.h>

#include "compiler/ir/c_functions.h"

namespace aoe::compiler::ir {
namespace {

Definition define_rounding(std::string_view name, int x86_mode, char neon_mode) {
  const auto with = [&](const std::string& instruction, char registers) {
    return fmt::format(R"(INLINE vec {}(vec v) {{ __asm__("{}" : "+{}"(v)); return v; }})", name,
                       instruction, registers);
  };
  return by_isa(with(fmt::format("vrndscaleps ${}, %0, %0", x86_mode), 'v'),
                with(fmt::format("vroundps ${}, %0, %0", x86_mode), 'x'),
                with(fmt::format("frint{} %0.4s, %0.4s", neon_mode), 'w'));
}

// Computes sin(x + phase · 2π). 1 / 2π is split into pieces of 28 bits, so that each product is
// exact and whole turns can be removed for any float. A product above 2^52 needs two roundings for
// that. Up to 2^20, only the first piece gives whole turns, and the others can be taken together.
constexpr std::string_view kSine = R"(INLINE vec sine_of(vec x, double phase, int far) {
  static const double pieces[] = {0x28be60dp-28,  0xb939105p-56,  0x4a7f09dp-84, 0x5f47d4dp-112,
                                  0x377036dp-140, 0x8a5664fp-168, 0x10e4107p-196};
  dvec a = __builtin_convertvector(vabs(x), dvec), half, r;
  if (far) {
    dvec turns = phase - (dvec){0};
    LOOP (long i = 0; i < 7; ++i) {
      dvec p = a * pieces[i];
      p -= (p + 0x1p52) - 0x1p52;
      turns += p - ((p + 0x1.8p52) - 0x1.8p52);
    }
    half = (turns * 2 + 0x1.8p52) - 0x1.8p52;
    r = turns * 2 - half;
  } else {
    r = a * 0x28be60dp-27 + 2 * phase;
    half = (r + 0x1.8p52) - 0x1.8p52;
    r = (r - half) + a * (0xb939105p-55 + 0x4a7f09dp-83);
  }
  dvec t = r * r, p = (t * 4.66302805768e-4 - 7.37043094571e-3) * t + 0.0821458866111;
  p = (((p * t - 0.599264529321) * t + 2.55016403988) * t - 5.16771278005) * t + 3.14159265359;
  uvec odd = (uvec)(__builtin_convertvector(half, vec) + 0x1.8p23f) << 31;
  return (vec)((uvec)__builtin_convertvector(p * r, vec) ^ odd);
}
NOINLINE vec far_sine(vec x, double phase) { return sine_of(x, phase, 1); }
NOINLINE vec sine(vec x, double phase) {
  vec near = sine_of(x, phase, 0);
  ivec far = vabs(x) > 0x1p20f;
  return any_lane(far) ? blend(far, far_sine(x, phase), near) : near;
})";

// 2^(y log2 |x|) in doubles, so that a power that float32 can hold comes out exact.
constexpr std::string_view kPow = R"(NOINLINE vec vpow(vec x, vec y) {
  vec size = vabs(x), inf = splat(__builtin_inff());
  ivec denormal = size < 1.17549435e-38f;
  uvec bits = (uvec)blend(denormal, size * 8388608.0f, size) - 0x3f3504f3;
  vec e = __builtin_convertvector(((ivec)bits >> 23) - (denormal & 23), vec);
  e = blend(size == 0.0f, -inf, blend(size < inf, e, size));
  dvec m = __builtin_convertvector((vec)((bits & 0x7fffff) + 0x3f3504f3), dvec);
  dvec s = (m - 1) / (m + 1), t = s * s;
  dvec p = ((((t * (1. / 13) + 1. / 11) * t + 1. / 9) * t + 1. / 7) * t + 0.2) * t + 1. / 3;
  dvec z = __builtin_convertvector(e, dvec) + (p * t + 1) * s * 2.8853900817779268;
  z *= __builtin_convertvector(y, dvec);
  vec n = vround(__builtin_convertvector(z, vec)), low = vfloor(n * 0.5f);
  t = (z - __builtin_convertvector(n, dvec)) * 0.69314718055994531;
  p = (((t * (1. / 362880) + 1. / 40320) * t + 1. / 5040) * t + 1. / 720) * t + 1. / 120;
  p = ((((p * t + 1. / 24) * t + 1. / 6) * t + 0.5) * t + 1) * t + 1;
  vec v = __builtin_convertvector(p, vec) * (vec)((uvec)(low + 12583039.0f) << 23);
  v *= (vec)((uvec)(n - low + 12583039.0f) << 23);
  v = blend(n > 130.0f, inf, blend(n < -152.0f, splat(0), v));
  ivec whole = vfloor(y) == y, odd = whole & (vfloor(y * 0.5f) * 2.0f != y);
  v = (vec)((uvec)v | ((uvec)(odd & (ivec)x) & 0x80000000));
  v = blend((x < 0.0f) & (size < inf) & ~whole, splat(__builtin_nanf("")), v);
  return blend((x == 1.0f) | (y == 0.0f) | ((size == 1.0f) & (vabs(y) == inf)), splat(1), v);
})";

// Long division in digits of 24 bits, each step of which is exact in a double.
constexpr std::string_view kFmod = R"(NOINLINE vec vfmod(vec x, vec y) {
  vec v = vabs(x), divisors = vabs(y);
  LOOP (long i = 0; i < LANES; ++i) {
    double r = v[i], b = divisors[i], d = b;
    if (!(r < __builtin_inf() && b > 0)) r = __builtin_nan("");
    while (d * 0x1p24 <= r) d *= 0x1p24;
    for (; r >= b; d *= 0x1p-24) r -= (long)(r / d) * d;
    v[i] = r;
  }
  return (vec)((uvec)v | ((uvec)x & 0x80000000));
})";

constexpr std::string_view kPowInteger = R"(INLINE long power(long base, long exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  unsigned long result = 1, square = base;
  for (unsigned long bits = exponent; bits; bits >>= 1, square *= square)
    if (bits & 1) result *= square;
  return result;
})";

constexpr std::string_view kTruncate = R"(INLINE long whole(float x) {
  if (__builtin_fabsf(x) < 0x1p63f) return (long)x;
  return x > 0 ? __LONG_MAX__ : x < 0 ? -__LONG_MAX__ - 1 : 0;
})";

// SplitMix64, so that similar seeds give unrelated keys.
constexpr std::string_view kRandomKey = R"(INLINE long random_key(long seed) {
  unsigned long z = seed + 0x9e3779b97f4a7c15ul;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
})";

// A Weyl sequence, which needs no vector multiplication, followed by two rounds of mixing.
constexpr std::string_view kUniform = R"(INLINE vec uniform(long key, long first, long step) {
  uvec bits = (uvec){LANE_NUMBERS} * ((unsigned)step * 0x9e3779b1) +
              ((unsigned)first * 0x9e3779b1 + (unsigned)key);
  bits = (bits ^ bits >> 16) * 0x7feb352d + (unsigned)(key >> 32);
  bits = (bits ^ bits >> 15) * 0x846ca68b;
  return __builtin_convertvector((ivec)(bits >> 8), vec) * 0x1p-24f;
})";

Function on_integers(Op op, const std::string& name, std::string_view value) {
  return {op,
          name,
          {},
          same(fmt::format("INLINE long {}(long a, long b) {{ return {}; }}", name, value))};
}

}  // namespace

std::vector<Function> arithmetic_functions() {
  return {
      {Op::FirstLane, "first_lane", {}, same("INLINE float first_lane(vec v) { return v[0]; }")},
      {Op::Floor, "vfloor", {}, define_rounding("vfloor", 9, 'm')},
      {Op::Round, "vround", {}, define_rounding("vround", 8, 'n')},
      {Op::Sine, "sine", {Op::Abs, Op::AnyLane, Op::Blend}, same(kSine)},
      {Op::Sin,
       "vsin",
       {Op::Sine},
       same("INLINE vec vsin(vec x) { return (vec)((uvec)sine(x, 0) ^ ((uvec)x & 0x80000000)); }")},
      {Op::Cos, "vcos", {Op::Sine}, same("INLINE vec vcos(vec x) { return sine(x, 0.25); }")},
      {Op::Pow, "vpow", {Op::Abs, Op::Splat, Op::Blend, Op::Floor, Op::Round}, same(kPow)},
      {Op::Fmod, "vfmod", {Op::Abs}, same(kFmod)},
      on_integers(Op::WrappingAdd, "plus", "(unsigned long)a + b"),
      on_integers(Op::WrappingSub, "minus", "(unsigned long)a - b"),
      on_integers(Op::WrappingMul, "times", "(unsigned long)a * b"),
      on_integers(Op::Quotient, "quotient",
                  "b == 0 || b == -1 ? (long)((unsigned long)a * b) : a / b"),
      on_integers(Op::Remainder, "rest_of", "b == 0 || b == -1 ? 0 : a % b"),
      on_integers(Op::SignedBits, "signed_bits",
                  "(long)((unsigned long)a << (64 - b)) >> (64 - b)"),
      on_integers(Op::LowBits, "low_bits", "a & ((1L << b) - 1)"),
      {Op::PowInteger, "power", {}, same(kPowInteger)},
      {Op::Truncate, "whole", {}, same(kTruncate)},
      {Op::RandomKey, "random_key", {}, same(kRandomKey)},
      {Op::Uniform, "uniform", {}, same(kUniform)},
  };
}

}  // namespace aoe::compiler::ir
