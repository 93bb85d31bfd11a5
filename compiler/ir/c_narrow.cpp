// The prelude's functions for bytes and 16-bit floats. Loads widen those to float32, and stores
// narrow them.
//
// In the texts below, `@` stands for an overload's suffix, and `ELEMENT` for its C type. The
// conversions are inline assembly, because gcc would convert one lane at a time. Every chip with
// AVX2 has F16C.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "compiler/ir/c_functions.h"

namespace aoe::compiler::ir {
namespace {

struct NarrowType {
  Type element;
  std::string suffix;
  std::string c_type;
};

std::string spelled(std::string text, const NarrowType& type) {
  for (const auto& [mark, meaning] :
       {std::pair<std::string_view, std::string_view>{"@", type.suffix},
        {"ELEMENT", type.c_type}}) {
    for (std::size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) {
      text.replace(at, mark.size(), meaning);
    }
  }
  return text;
}

// With OR_MEMORY, gcc folds a load into the instruction. clang would spill a register to use it.
constexpr std::string_view kPackedTypes =
    R"(typedef unsigned short hvec __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef unsigned char bvec __attribute__((vector_size(16)));
#ifdef __clang__
#define OR_MEMORY
#else
#define OR_MEMORY "m"
#endif)";

std::vector<Function> bfloat16_conversions() {
  const auto widen = [](std::string_view instruction, std::string_view to, std::string_view from) {
    return fmt::format(
        "INLINE vec widen@(hvec h) {{\n  uvec u;\n"
        "  __asm__(\"{}\" : \"={}\"(u) : {}(h));\n  return (vec)(u << 16);\n}}",
        instruction, to, from);
  };
  // Rounds to nearest even. The mask keeps a NaN from being rounded to infinity or wrapping to
  // zero.
  const auto narrow = [](std::string_view instruction, char registers) {
    return fmt::format(
        "INLINE uvec round@(vec v) {{\n  uvec u = (uvec)v;\n"
        "  return (u + (u >> 16 & 1) + 0x7fff) >> 16 | (uvec)(v != v) >> 17;\n}}\n"
        "INLINE hvec narrow@(vec v) {{\n  hvec h;\n"
        "  __asm__(\"{0}\" : \"=&{1}\"(h) : \"{1}\"(round@(v)));\n  return h;\n}}",
        instruction, registers);
  };
  return {{Op::Widen,
           "widen@",
           {Op::PackedTypes},
           by_isa(widen("vpmovzxwd %1, %0", "v", R"("v" OR_MEMORY)"),
                  widen("vpmovzxwd %1, %0", "x", R"("x" OR_MEMORY)"),
                  widen("uxtl %0.4s, %1.4h", "w", R"("w")"))},
          {Op::Narrow,
           "narrow@",
           {Op::PackedTypes},
           by_isa(narrow("vpmovdw %1, %0", 'v'),
                  narrow(R"(vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0)", 'x'),
                  narrow("xtn %0.4h, %1.4s", 'w'))},
          {Op::AsStored, "as@", {Op::Narrow}, same("#define as@(v) ((vec)(round@(v) << 16))")}};
}

std::vector<Function> float16_conversions() {
  const auto widen = [](std::string_view instruction, std::string_view to, std::string_view from) {
    return fmt::format(
        R"(INLINE vec widen@(hvec h) {{ vec v; __asm__("{}" : "={}"(v) : {}(h)); return v; }})",
        instruction, to, from);
  };
  const auto narrow = [](std::string_view instruction, char registers) {
    return fmt::format(
        R"(INLINE hvec narrow@(vec v) {{ hvec h; __asm__("{0}" : "={1}"(h) : "{1}"(v)); return h; }})",
        instruction, registers);
  };
  return {
      {Op::Widen,
       "widen@",
       {Op::PackedTypes},
       by_isa(widen("vcvtph2ps %1, %0", "v", R"("v" OR_MEMORY)"),
              widen("vcvtph2ps %1, %0", "x", R"("x" OR_MEMORY)"),
              widen("fcvtl %0.4s, %1.4h", "w", R"("w")"))},
      {Op::Narrow,
       "narrow@",
       {Op::PackedTypes},
       by_isa(narrow("vcvtps2ph $0, %1, %0", 'v'), narrow("vcvtps2ph $0, %1, %0", 'x'),
              narrow("fcvtn %0.4h, %1.4s", 'w'))},
      {Op::AsStored, "as@", {Op::Widen, Op::Narrow}, same("#define as@(v) widen@(narrow@(v))")}};
}

// Masked loads exist only for floats, so pairs of elements are loaded as floats. An unpaired
// element at either end is inserted separately.
constexpr std::string_view kHalfLoadLanes =
    R"(INLINE vec load_lanes@(const ELEMENT* p, long a, long b) {
  vec pairs = load_lanes((const float*)p, (a + 1) / 2, b / 2);
  hvec h = *(hvec*)&pairs;
  if (a & 1) h |= (hvec)((hvec){LANE_NUMBERS} == (ELEMENT)a) & p[a];
  if (b & 1) h |= (hvec)((hvec){LANE_NUMBERS} == (ELEMENT)(b - 1)) & p[b - 1];
  return widen@(h);
})";

std::vector<Function> half_loads() {
  return {
      {Op::HalfElement,
       "element@",
       {Op::Widen},
       same("#define element@(p, i) widen@((hvec){(p)[i]})[0]")},
      {Op::Load, "load@", {Op::Widen}, same("#define load@(p) widen@(*(const hvec*)(p))")},
      {Op::Gather,
       "gather@",
       {Op::Widen},
       same("NOINLINE vec gather@(const ELEMENT* p, long stride, long n) {\n  hvec h = {0};\n"
            "  LOOP (long i = 0; i < n; ++i) h[i] = p[i * stride];\n  return widen@(h);\n}")},
      {Op::LoadLanes, "load_lanes@", {Op::Widen, Op::LoadLanes}, same(kHalfLoadLanes)},
      {Op::LoadPartial,
       "load_partial@",
       {Op::Load, Op::LoadLanes},
       same("INLINE vec load_partial@(const ELEMENT* p, long n) {\n"
            "  return n == LANES ? load@(p) : load_lanes@(p, 0, n);\n}")},
      {Op::Store, "store@", {Op::Narrow}, same("#define store@(p, v) (*(hvec*)(p) = narrow@(v))")}};
}

std::vector<Function> byte_functions(bool is_signed) {
  const auto load = [](const std::string& statement) {
    return fmt::format(
        "INLINE vec load@(const ELEMENT* p) {{\n  ivec i = {{0}};\n  {};\n"
        "  return __builtin_convertvector(i, vec);\n}}",
        statement);
  };
  const auto x86_load = [&](char registers) {
    return load(
        fmt::format(R"(__asm__("vpmov{}xbd %1, %0" : "={}"(i) : "m"(*(const char(*)[LANES])p)))",
                    is_signed ? 's' : 'z', registers));
  };
  const std::string neon_load = load(fmt::format(
      R"(i[0] = *(const word*)p; __asm__("{0}xtl %0.8h, %0.8b\n\t{0}xtl %0.4s, %0.4h" : "+w"(i)))",
      is_signed ? 's' : 'u'));
  const auto narrow = [](std::string_view instruction, char registers) {
    return fmt::format(
        "INLINE bvec narrow@(vec v) {{\n  bvec b;\n  __asm__(\"{0}\"\n"
        "          : \"=&{1}\"(b) : \"{1}\"(__builtin_convertvector(v, ivec) & 255));\n  return "
        "b;\n}}",
        instruction, registers);
  };
  return {
      {Op::Narrow,
       "narrow@",
       {Op::PackedTypes},
       by_isa(narrow("vpmovdb %1, %0", 'v'),
              narrow(R"(vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0\n\tvpackuswb %0, %0, %0)",
                     'x'),
              narrow(R"(xtn %0.4h, %1.4s\n\txtn %0.8b, %0.8h)", 'w'))},
      {Op::AsStored,
       "as@",
       {},
       same(fmt::format("INLINE vec as@(vec v) {{\n  ivec i = __builtin_convertvector(v, ivec);\n"
                        "  return __builtin_convertvector({}, vec);\n}}",
                        is_signed ? "(ivec)((uvec)i << 24) >> 24" : "i & 255"))},
      {Op::Load, "load@", {}, by_isa(x86_load('v'), x86_load('x'), neon_load)},
      {Op::Gather, "gather@", {}, define_gather("gather@", "ELEMENT")},
      {Op::LoadPartial,
       "load_partial@",
       {Op::Load, Op::Gather},
       same("INLINE vec load_partial@(const ELEMENT* p, long n) {\n"
            "  return n == LANES ? load@(p) : gather@(p, 1, n);\n}")},
      {Op::Store,
       "store@",
       {Op::Narrow},
       same("INLINE void store@(ELEMENT* p, vec v) { bvec b = narrow@(v); __builtin_memcpy(p, &b, "
            "LANES); }")}};
}

constexpr std::string_view kStoreRun = R"(INLINE void store_partial@(ELEMENT* p, vec v, long n) {
  if (n == LANES) { store@(p, v); return; }
  __auto_type packed = narrow@(v);
  const ELEMENT* from = (const ELEMENT*)&packed;
#define PIECE(k) if (k < LANES && (n & k)) __builtin_memcpy(p, from, k * sizeof *p), p += k, from += k;
  if (n > 0) { PIECE(8) PIECE(4) PIECE(2) PIECE(1) }
#undef PIECE
})";

constexpr std::string_view kScatterNarrow =
    R"(NOINLINE void scatter@(ELEMENT* p, long stride, vec v, long n) {
  __auto_type packed = narrow@(v);
  LOOP (long i = 0; i < n; ++i) p[i * stride] = packed[i];
})";

/// A transpose that converts each 32×32 block through floats on the stack.
Definition define_blockwise(std::string_view name, std::string_view to, std::string_view from,
                            std::string_view work) {
  return same(
      fmt::format("NOINLINE void {}({}* to, long to_stride, const {}* from, long from_stride,\n"
                  "    long rows, long columns) {{\n"
                  "  float block[32 * 32] __attribute__((aligned(64)));\n"
                  "  LOOP (long row = 0; row < rows; row += 32)\n"
                  "    LOOP (long column = 0; column < columns; column += 32) {{\n"
                  "      long height = min(rows - row, 32), width = min(columns - column, 32);\n"
                  "      __auto_type p = from + row * from_stride + column;\n"
                  "      __auto_type q = to + column * to_stride + row;\n{}    }}\n}}",
                  name, to, from, work));
}

std::vector<Function> common_narrow_functions(const NarrowType& type) {
  const std::string widen_rows =
      "      LOOP (long i = 0; i < height; ++i, p += from_stride)\n"
      "        LOOP (long j = 0; j < width; j += LANES)\n"
      "          store(block + 32 * i + j, load_partial@(p + j, min(width - j, LANES)));\n"
      "      transpose(q, to_stride, block, 32, height, width);\n";
  const auto narrow_rows = [](std::string_view transpose) {
    return fmt::format(
        "      {}(block, 32, p, from_stride, height, width);\n"
        "      LOOP (long i = 0; i < width; ++i, q += to_stride)\n"
        "        LOOP (long j = 0; j < height; j += LANES)\n"
        "          store_partial@(q + j, load(block + 32 * i + j), min(height - j, LANES));\n",
        transpose);
  };
  return {{Op::StorePartial, "store_partial@", {Op::Store}, same(kStoreRun)},
          {Op::Scatter, "scatter@", {Op::Narrow}, same(kScatterNarrow)},
          {Op::LoadEven,
           "load_even@",
           {Op::LoadPartial, Op::MinIndex, Op::MaxIndex},
           define_load_even(type.suffix, type.c_type)},
          {Op::TransposeFrom,
           "transpose_from@",
           {Op::LoadPartial, Op::Transpose},
           define_blockwise("transpose_from@", "float", "ELEMENT", widen_rows)},
          {Op::TransposeTo,
           "transpose_to@",
           {Op::StorePartial, Op::Transpose},
           define_blockwise("transpose_to@", "ELEMENT", "float", narrow_rows("transpose"))},
          {Op::TransposeAlike,
           "transpose@",
           {Op::StorePartial, Op::TransposeFrom},
           define_blockwise("transpose@", "ELEMENT", "ELEMENT", narrow_rows("transpose_from@"))}};
}

}  // namespace

std::vector<Function> narrow_functions() {
  std::vector<Function> all{{Op::PackedTypes, "", {}, same(kPackedTypes)}};
  const auto add = [&](const NarrowType& type, std::vector<std::vector<Function>> groups) {
    groups.push_back(common_narrow_functions(type));
    for (const std::vector<Function>& group : groups) {
      for (const Function& row : group) {
        const auto define = [type, general = row.define](const target::Chip& chip) {
          return spelled(general(chip), type);
        };
        all.push_back({row.op, spelled(row.name, type), row.calls, define, type.element});
      }
    }
  };
  add({kUInt8, "_u8", "unsigned char"}, {byte_functions(false)});
  add({kInt8, "_i8", "signed char"}, {byte_functions(true)});
  add({kBFloat16, "_bf16", "unsigned short"}, {bfloat16_conversions(), half_loads()});
  add({kFloat16, "_f16", "unsigned short"}, {float16_conversions(), half_loads()});
  return all;
}

}  // namespace aoe::compiler::ir
