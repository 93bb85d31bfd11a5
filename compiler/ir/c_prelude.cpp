#include "compiler/ir/c_prelude.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "compiler/ir/c_functions.h"

namespace aoe::compiler::ir {
namespace {

using target::Chip;
using target::Feature;

std::string lane_list(const Chip& chip, const std::function<int(int)>& value_of) {
  std::string text;
  for (int lane = 0; lane < chip.lanes(); ++lane) {
    text += fmt::format("{}{}", lane == 0 ? "" : ", ", value_of(lane));
  }
  return text;
}

std::string lane_numbers(const Chip& chip) {
  return lane_list(chip, [](int lane) { return lane; });
}

/// Builds each int64 from its low word and that word's sign, so that stores of floats can write it.
std::string define_store_int64(const Chip& chip) {
  const auto zipped = [&](int first) {
    return lane_list(chip, [&](int lane) { return first + lane / 2 + lane % 2 * chip.lanes(); });
  };
  return fmt::format(
      "INLINE void store_int64(long* p, vec v, long n) {{\n"
      "  ivec low = __builtin_convertvector(v, ivec), high = low >> 31;\n"
      "  store_partial((float*)p, (vec)SHUFFLE(low, high, {}), min(2 * n, LANES));\n"
      "  if (2 * n <= LANES) return;\n"
      "  store_partial((float*)p + LANES, (vec)SHUFFLE(low, high, {}), 2 * n - LANES);\n}}",
      zipped(0), zipped(chip.lanes() / 2));
}

/// Defines a reduction over the lanes, which combines the halves of a vector until lane 0 has the
/// result.
auto define_fold(std::string_view name, std::string_view combine) {
  return [=](const Chip& chip) {
    std::string text = fmt::format("INLINE float {}(vec v) {{\n  vec w;\n", name);
    for (int half = chip.lanes() / 2; half > 0; half /= 2) {
      text += fmt::format("  w = SHUFFLE(v, v, {}), v = {};\n",
                          lane_list(chip, [&](int lane) { return lane ^ half; }), combine);
    }
    return text + "  return v[0];\n}";
  };
}

/// Shuffles the registers `a` and `b` together. `low` gives the source lane for each lane of `a`,
/// and that for `b` is `shift` higher.
std::string exchange(const Chip& chip, int a, int b, const std::function<int(int)>& low,
                     int shift) {
  return fmt::format(
      "        t = SHUFFLE(v{0}, v{1}, {2}), v{1} = SHUFFLE(v{0}, v{1}, {3}), v{0} = t;\n", a, b,
      lane_list(chip, low), lane_list(chip, [&](int i) { return low(i) + shift; }));
}

/// Transposes the 4×4 squares within the registers v0 to v3.
std::string transpose_squares(const Chip& chip) {
  const auto interleave = [&](int i) { return i / 4 * 4 + i % 4 / 2 + i % 2 * chip.lanes(); };
  std::string text;
  for (const auto& [a, b] : {std::pair{0, 2}, {1, 3}, {0, 1}, {2, 3}}) {
    text += exchange(chip, a, b, interleave, 2);
  }
  return text;
}

constexpr std::string_view kHalves = R"(INLINE vec halves(const float* low, const float* high) {
  vec v;
  __asm__("vmovups %1, %x0\n\tvinsertf128 $1, %2, %0, %0"
          : "=x"(v) : "m"(*(const quad*)low), "m"(*(const quad*)high));
  return v;
}
)";

/// With 256-bit vectors, loading half vectors rearranges a whole tile's 4×4 squares at no extra
/// cost.
std::string transpose_whole_tile(const Chip& chip) {
  if (chip.vector_bits() != 256) return "";
  std::string loads;
  std::string stores;
  for (int i = 0; i < 4; ++i) {
    loads += fmt::format(
        "        vec v{0} = halves(p + {0} * from_stride, p + {1} * from_stride);\n", i, i + 4);
    stores += fmt::format("        store(q + {0} * to_stride, v{0});\n", i);
  }
  return fmt::format(
      "      if (height + width == 16) {{\n"
      "        LOOP (long i = 0; i < 2; i += 1, p += 4, q += 4 * to_stride) {{\n{}{}{}        }}\n"
      "        continue;\n      }}\n",
      loads, transpose_squares(chip), stores);
}

/// One loop transposes the 4×4 squares within four rows, and a second loop rearranges the squares.
/// Unrolling them would slow the compiler and gain nothing, because the shuffles are the
/// bottleneck.
std::string define_transpose(const Chip& chip) {
  const int lanes = chip.lanes();
  const int squares = lanes / 4;
  std::string within;
  for (int i = 0; i < 4; ++i) {
    // Past the last row, read that row again, which needs no branch.
    within += fmt::format(
        "        vec v{} = load_partial(p, width); p += i + {} < height ? from_stride : 0;\n", i,
        i + 1);
  }
  within += transpose_squares(chip);
  std::string across;
  for (int i = 0; i < squares; ++i)
    across += fmt::format("        vec v{} = half[i + {}];\n", i, 4 * i);
  for (int step = 1; step < squares; step *= 2) {
    const int side = 4 * step;
    const auto swap_squares = [&](int i) { return i / side % 2 == 0 ? i : i - side + lanes; };
    for (int i = 0; i < squares; ++i) {
      if (i / step % 2 == 0) across += exchange(chip, i, i + step, swap_squares, side);
    }
  }
  for (int i = 0; i < squares; ++i) {
    across += fmt::format(
        "        if (i + {0} < width) store_partial(q + {0} * to_stride, v{1}, height);\n", 4 * i,
        i);
  }
  return fmt::format(
      "{}NOINLINE void transpose(float* to, long to_stride, const float* from, long from_stride,\n"
      "                        long rows, long columns) {{\n"
      "  vec half[LANES], t;\n"
      "  LOOP (long row = 0; row < rows; row += LANES)\n"
      "    LOOP (long column = 0; column < columns; column += LANES) {{\n"
      "      long height = min(rows - row, LANES), width = min(columns - column, LANES);\n"
      "      const float* p = from + row * from_stride + column;\n"
      "      float* q = to + column * to_stride + row;\n{}"
      "      LOOP (long i = 0; i < height; i += 4) {{\n{}"
      "        half[i] = v0, half[i + 1] = v1, half[i + 2] = v2, half[i + 3] = v3;\n      }}\n"
      "      LOOP (long i = 0; i < 4; i += 1, q += to_stride) {{\n{}      }}\n    }}\n}}",
      chip.vector_bits() == 256 ? kHalves : "", transpose_whole_tile(chip), within, across);
}

/// x86's instruction returns its second operand when either is NaN.
auto define_or_second(std::string_view which, char order) {
  return [=](const Chip& chip) {
    std::string value = fmt::format("blend(a {} b, a, b)", order);
    if (chip.has(Feature::Avx2)) value = fmt::format("__builtin_ia32_{}ps256(a, b)", which);
    if (chip.has(Feature::Avx512)) value = fmt::format("AVX512({}, a, b)", which);
    return fmt::format("INLINE vec {}_or_second(vec a, vec b) {{ return {}; }}", which, value);
  };
}

/// Non-negative floats compare like their bits as integers, with NaNs as the largest.
std::string define_max_magnitude(const Chip& chip) {
  const std::string_view instruction =
      chip.has(Feature::Neon) ? R"("smax %0.4s, %1.4s, %2.4s" : "=w"(a) : "w"(a), "w"(b))"
                              : R"("vpmaxsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b))";
  return fmt::format("INLINE vec max_magnitude(vec a, vec b) {{ __asm__({}); return a; }}",
                     instruction);
}

// The polynomials are minimax fits of the relative error.  docs/performance.md states the errors.

// x = n ln 2 + r. The polynomial is 2 e^r, and is scaled by 2^(n-1) so that n = 128 overflows and
// n = -126 gives zero by itself. Denormal results would cost a microcode assist each.
constexpr std::string_view kExp = R"(INLINE vec vexp(vec x) {
  x = min_or_second(splat(89.0f), max_or_second(splat(-87.3f), x));
  vec rounded = x * 1.44269504f + 12583038.0f, n = rounded - 12583038.0f;
  vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  vec p = (r * 0.0165806295f + 0.0837958622f) * r + 0.333352724f;
  p = ((p * r + 0.99998299f) * r + 1.99999941f) * r + 2.0f;
  return p * (vec)((uvec)rounded << 23);
})";

// x = m 2^e with m in [√½, √2), and ln m = 2 atanh((m - 1) / (m + 1)).
constexpr std::string_view kLog = R"(INLINE vec vlog(vec x) {
  ivec denormal = x < 1.17549435e-38f;
  uvec bits = (uvec)blend(denormal, x * 8388608.0f, x) - 0x3f3504f3;
  vec e = __builtin_convertvector(((ivec)bits >> 23) - (denormal & 23), vec);
  vec m = (vec)((bits & 0x7fffff) + 0x3f3504f3), s = (m - 1.0f) / (m + 1.0f), t = s * s;
  vec p = (((t * 0.222222222f + 0.285714286f) * t + 0.4f) * t + 0.666666667f) * t;
  vec y = blend(x < __builtin_inff(), e * 0.693147181f + (s * p + (s + s)), x);
  return blend(x == 0.0f, splat(-__builtin_inff()), blend(x < 0.0f, splat(__builtin_nanf("")), y));
})";

// Both saturate to exactly ±1, so that GELU of a very negative number is zero.
constexpr std::string_view kErf = R"(INLINE vec verf(vec x) {
  vec t = x * x;
  vec p = ((t * 2.06646713e-6f + 2.85063301e-4f) * t + 3.73838957e-3f) * t + 0.0526682166f;
  vec q = ((t * 3.82700151e-5f + 1.15738696e-3f) * t + 0.0149143638f) * t + 0.113819372f;
  p = (p * t + 0.189667822f) * t + 1.12837915f;
  q = (q * t + 0.501421512f) * t + 1.0f;
  return blend(t > 14.8f, (vec)(((uvec)x & 0x80000000) | 0x3f800000), x * p / q);
})";

constexpr std::string_view kTanh = R"(INLINE vec vtanh(vec x) {
  vec t = x * x;
  vec p = ((t * 1.33546437e-8f + 2.06090683e-5f) * t + 3.49558721e-3f) * t + 0.133810248f;
  vec q = ((t * 7.77655068e-7f + 3.28563337e-4f) * t + 0.0258769786f) * t + 0.467143404f;
  vec y = x * (p * t + 1.0f) / (q * t + 1.0f);
  return blend(t > 62.0f, (vec)(((uvec)x & 0x80000000) | 0x3f800000), y);
})";

// AVX2's masked store is microcoded on AMD's chips, and takes as long as twenty plain ones.
constexpr std::string_view kStorePieces =
    R"(typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef double pairs __attribute__((vector_size(16)));
typedef double pair __attribute__((aligned(4), may_alias));
INLINE void store_partial(float* p, vec v, long n) {
  if (n == 8) { store(p, v); return; }
  if (n <= 0) return;
  quad q = __builtin_ia32_vextractf128_ps256(v, 0);
  if (n & 4) *(quad*)p = q, q = __builtin_ia32_vextractf128_ps256(v, 1), p += 4;
  if (n & 2) *(pair*)p = ((pairs)q)[0], q = __builtin_ia32_shufps(q, q, 14), p += 2;
  if (n & 1) *p = q[0];
})";

// x86 only. The instruction needs an aligned address, and a buffer may not be aligned.
constexpr std::string_view kStream = R"(INLINE void stream(float* p, vec v, long plain) {
  if (__builtin_expect(plain | ((long)p & (4 * LANES - 1)), 0)) store(p, v);
  else __asm__("vmovntps %1, %0" : "=m"(*(vec*)p) : "v"(v));
})";

std::vector<Function> register_functions() {
  return {
      {Op::MinIndex, "min", {}, same("INLINE long min(long a, long b) { return a < b ? a : b; }")},
      {Op::MaxIndex, "max", {}, same("INLINE long max(long a, long b) { return a > b ? a : b; }")},
      // Subtracting +0 changes nothing, not even the sign of zero, so only the broadcast remains.
      {Op::Splat, "splat", {}, same("#define splat(x) ((float)(x) - (vec){0})")},
      {Op::Splat, "splat_int32", {}, same("#define splat_int32(x) ((int)(x) + (ivec){0})"), kInt32},
      {Op::Blend,
       "blend",
       {},
       same("INLINE vec blend(ivec m, vec a, vec b) { return (vec)((m & (ivec)a) | (~m & "
            "(ivec)b)); }")},
      {Op::Iota, "iota", {}, same("#define iota() ((vec){LANE_NUMBERS})")},
      {Op::Shuffle, "shuffle", {}, same("#define shuffle SHUFFLE")},
      {Op::KeepLanes,
       "keep_lanes",
       {Op::Blend, Op::Splat},
       same("INLINE vec keep_lanes(vec v, long n, float fill) { return blend(FIRST(n), v, "
            "splat(fill)); }")},
      {Op::MaxOrSecond, "max_or_second", {Op::Blend}, define_or_second("max", '>')},
      {Op::MinOrSecond, "min_or_second", {Op::Blend}, define_or_second("min", '<')},
      {Op::Max,
       "vmax",
       {Op::MaxOrSecond},
       same("INLINE vec vmax(vec a, vec b) { return blend(a != a, a, max_or_second(a, b)); }")},
      {Op::Min,
       "vmin",
       {Op::MinOrSecond},
       same("INLINE vec vmin(vec a, vec b) { return blend(a != a, a, min_or_second(a, b)); }")},
      {Op::SumLanes, "sum_lanes", {}, define_fold("sum_lanes", "v + w")},
      {Op::MaxLanes, "max_lanes", {Op::Max}, define_fold("max_lanes", "vmax(v, w)")},
      {Op::MaxMagnitude, "max_magnitude", {}, define_max_magnitude},
      {Op::AnyLane,
       "any_lane",
       {},
       by_isa("#define any_lane(m) __builtin_ia32_cvtd2mask512(m)",
              "#define any_lane(m) __builtin_ia32_movmskps256((vec)(m))",
              "INLINE int any_lane(ivec m) {\n"
              "  __asm__(\"umaxv %s0, %0.4s\" : \"+w\"(m));\n  return m[0];\n}")},
      {Op::Abs, "vabs", {}, same("INLINE vec vabs(vec v) { return (vec)((ivec)v & 0x7fffffff); }")},
      {Op::Sqrt,
       "vsqrt",
       {},
       by_isa(R"(INLINE vec vsqrt(vec v) { __asm__("vsqrtps %0, %0" : "+v"(v)); return v; })",
              R"(INLINE vec vsqrt(vec v) { __asm__("vsqrtps %0, %0" : "+x"(v)); return v; })",
              R"(INLINE vec vsqrt(vec v) { __asm__("fsqrt %0.4s, %0.4s" : "+w"(v)); return v; })")},
      {Op::Exp, "vexp", {Op::Splat, Op::MaxOrSecond, Op::MinOrSecond}, same(kExp)},
      {Op::Log, "vlog", {Op::Splat, Op::Blend}, same(kLog)},
      {Op::Erf, "verf", {Op::Blend}, same(kErf)},
      {Op::Tanh, "vtanh", {Op::Blend}, same(kTanh)},
  };
}

std::vector<Function> memory_functions() {
  return {
      {Op::Load, "load", {}, same("#define load(p) ((vec)*(const unaligned*)(p))")},
      {Op::Store, "store", {}, same("#define store(p, v) (*(unaligned*)(p) = (v))")},
      {Op::Stream, "stream", {Op::Store}, same(kStream)},
      {Op::Fence, "fence", {}, same(R"(#define fence() __asm__ volatile("sfence" ::: "memory"))")},
      {Op::Prefetch,
       "prefetch",
       {},
       same("#define prefetch(p, level) __builtin_prefetch(p, 0, 4 - (level))")},
      {Op::Gather, "gather", {}, define_gather("gather", "float")},
      {Op::Gather, "gather_int64", {}, define_gather("gather_int64", "long"), kInt64},
      {Op::Gather, "gather_int32", {}, define_gather("gather_int32", "word"), kInt32},
      {Op::Scatter,
       "scatter",
       {},
       same("NOINLINE void scatter(float* p, long stride, vec v, long n) {\n"
            "  LOOP (long i = 0; i < n; ++i) p[i * stride] = v[i];\n}")},
      {Op::Scatter,
       "scatter_int64",
       {},
       same("NOINLINE void scatter_int64(long* p, long stride, vec v, long n) {\n"
            "  LOOP (long i = 0; i < n; ++i) p[i * stride] = (long)v[i];\n}"),
       kInt64},
      {Op::LoadLanes,
       "load_lanes",
       {},
       by_isa("#define load_lanes(p, a, b) \\\n"
              "  __builtin_ia32_loadups512_mask(p, (vec){0}, (1u << (b)) - (1u << (a)))",
              "#define load_lanes(p, a, b) \\\n"
              "  __builtin_ia32_maskloadps256((const vec*)(p), FIRST(b) & ~FIRST(a))",
              "#define LANE(p, i, a, b) ((a) <= i && i < (b) ? (p)[i] : 0)\n"
              "#define load_lanes(p, a, b) \\\n"
              "  ((vec){LANE(p, 0, a, b), LANE(p, 1, a, b), LANE(p, 2, a, b), LANE(p, 3, a, b)})")},
      {Op::LoadPartial,
       "load_partial",
       {Op::Load},
       by_isa("#define load_partial(p, n) __builtin_ia32_loadups512_mask(p, (vec){0}, (1u << (n)) "
              "- 1)",
              "#define load_partial(p, n) __builtin_ia32_maskloadps256((const vec*)(p), FIRST(n))",
              "INLINE vec load_partial(const float* p, long n) {\n"
              "  if (n == 4) return load(p);\n"
              "  return (vec){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};\n}")},
      {Op::StorePartial,
       "store_partial",
       {Op::Store},
       by_isa(
           "#define store_partial(p, v, n) __builtin_ia32_storeups512_mask(p, v, (1u << (n)) - 1)",
           kStorePieces,
           "INLINE void store_partial(float* p, vec v, long n) {\n"
           "  if (n == 4) { store(p, v); return; }\n"
           "  if (n > 0) p[0] = v[0];\n  if (n > 1) p[1] = v[1];\n  if (n > 2) p[2] = v[2];\n}")},
      {Op::StorePartial,
       "store_int64",
       {Op::StorePartial, Op::MinIndex},
       define_store_int64,
       kInt64},
      {Op::LoadEven,
       "load_even",
       {Op::LoadPartial, Op::MinIndex, Op::MaxIndex},
       define_load_even("", "float")},
      {Op::Transpose,
       "transpose",
       {Op::LoadPartial, Op::StorePartial, Op::MinIndex},
       define_transpose},
  };
}

Callee callee_of(const Function& function) { return {function.op, function.overload}; }

const std::vector<Function>& functions() {
  static const std::vector<Function> table = [] {
    std::vector<Function> all = register_functions();
    std::ranges::move(memory_functions(), std::back_inserter(all));
    std::ranges::move(arithmetic_functions(), std::back_inserter(all));
    std::ranges::move(narrow_functions(), std::back_inserter(all));
    return all;
  }();
  return table;
}

constexpr std::string_view kTypes = R"c(typedef float vec __attribute__((vector_size(4 * LANES)));
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int ivec __attribute__((vector_size(4 * LANES)));
typedef unsigned uvec __attribute__((vector_size(4 * LANES)));
typedef double dvec __attribute__((vector_size(8 * LANES)));
typedef int word __attribute__((may_alias));
struct call { void* const* buffers; const float* scalars; char* prepared; char* shared; long* fault;)c";

// LOOP turns off the compiler's own unrolling, which would override the knob and slow compilation.
constexpr std::string_view kMacros = R"c(#define INLINE static inline __attribute__((always_inline))
#define FIRST(n) ((ivec){LANE_NUMBERS} < (int)(n))
#ifdef __clang__
#define NOINLINE static __attribute__((noinline, min_vector_width(32 * LANES)))
#define LOOP _Pragma("clang loop unroll(disable) vectorize(disable)") for
#define SHUFFLE __builtin_shufflevector
#define AVX512(op, a, b) __builtin_ia32_##op##ps512(a, b, 4)
#else
#define NOINLINE static __attribute__((noipa))
#define LOOP _Pragma("GCC unroll 1") for
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#define AVX512(op, a, b) __builtin_ia32_##op##ps512_mask(a, b, (vec){0}, -1, 4)
#endif

)c";

}  // namespace

Definition same(std::string_view text) {
  return [own = std::string{text}](const Chip&) { return own; };
}

Definition by_isa(std::string_view avx512, std::string_view avx2, std::string_view neon) {
  return [wide = same(avx512), usual = same(avx2), arm = same(neon)](const Chip& chip) {
    if (chip.has(Feature::Avx512)) return wide(chip);
    return chip.has(Feature::Avx2) ? usual(chip) : arm(chip);
  };
}

Definition define_gather(std::string_view name, std::string_view element) {
  return same(fmt::format(
      "NOINLINE vec {}(const {}* p, long stride, long n) {{\n"
      "  vec v = {{0}};\n  LOOP (long i = 0; i < n; ++i) v[i] = p[i * stride];\n  return v;\n}}",
      name, element));
}

Definition define_load_even(const std::string& suffix, const std::string& element) {
  return [=](const Chip& chip) {
    return fmt::format(
        "INLINE vec load_even{0}(const {1}* p, long n) {{\n"
        "  vec low = load_partial{0}(p, max(min(2 * n - 1, LANES), 0));\n"
        "  vec high = load_partial{0}(p + LANES, max(2 * n - 1 - LANES, 0));\n"
        "  return SHUFFLE(low, high, {2});\n}}",
        suffix, element, lane_list(chip, [](int lane) { return 2 * lane; }));
  };
}

std::string_view c_function_name(Callee callee) {
  const auto found = std::ranges::find(functions(), callee, callee_of);
  if (found == functions().end()) type_error("the C prelude must have the overload", callee.second);
  return found->name;
}

std::string c_prelude(std::set<Callee> called, const std::vector<std::string_view>& intrinsics,
                      const Chip& chip, bool takes_sizes) {
  const std::vector<Function>& table = functions();
  for (std::size_t i = table.size(); i-- > 0;) {
    if (!called.contains(callee_of(table[i]))) continue;
    for (const Op op : table[i].calls) called.insert({{op, table[i].overload}, {op, kFloat32}});
  }
  std::string text =
      fmt::format("#define LANES {}\n#define LANE_NUMBERS {}\n{}{} }};\n\n{}", chip.lanes(),
                  lane_numbers(chip), kTypes, takes_sizes ? " const long* sizes;" : "", kMacros);
  for (const Function& function : table) {
    if (called.contains(callee_of(function))) text += function.define(chip) + "\n";
    // Intrinsics may use any of the vector types, and this row defines the last of them.
    if (function.op != Op::PackedTypes) continue;
    for (const std::string_view definition : intrinsics) text += fmt::format("{}\n", definition);
  }
  return text;
}

}  // namespace aoe::compiler::ir
