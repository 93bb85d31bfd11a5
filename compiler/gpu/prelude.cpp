#include "compiler/gpu/prelude.h"

#include <fmt/format.h>

#include <cctype>
#include <set>
#include <vector>

namespace aoe::compiler::gpu {
namespace {

/// All definitions, in order. Each may use the earlier ones.
class Definitions {
 public:
  explicit Definitions(const target::Gpu& gpu) : cuda_(gpu.api == target::GpuApi::Cuda) {
    language();
    floats(gpu);
    integers();
    if (cuda_) warps();
  }

  std::vector<std::pair<std::string, std::string>> all;

 private:
  [[nodiscard]] std::string either(const std::string& cuda, const std::string& opencl) const {
    return cuda_ ? cuda : opencl;
  }
  void alias(const std::string& name, const std::string& type) {
    all.emplace_back(name, fmt::format("typedef {} {};", type, name));
  }
  void macro(const std::string& name, const std::string& text, const std::string& parameters = "") {
    all.emplace_back(name, fmt::format("#define {}{} {}", name, parameters, text));
  }
  void function(const std::string& result, const std::string& name, const std::string& parameters,
                const std::string& body) {
    all.emplace_back(name,
                     fmt::format("INLINE {} {}({}) {{\n  {}\n}}", result, name, parameters, body));
  }

  void language() {
    macro("INLINE", either("static __device__ __forceinline__", "static inline"));
    macro("GLOBAL", either("", "__global"));
    macro("SHARED", either("", "__local"));
    macro("PRIVATE", "");
    macro("RESTRICT", either("__restrict__", "restrict"));
    macro("ALIGNED", "__attribute__((aligned(16)))");
    macro("BARRIER", either("__syncthreads()", "barrier(CLK_LOCAL_MEM_FENCE)"), "()");
    // Unroll even on a CPU device: PoCL 3.1 miscompiles some rolled loops over private arrays.
    macro("UNROLL", "_Pragma(\"unroll\")");
    alias("i64", either("long long", "long"));
    alias("u64", either("unsigned long long", "ulong"));
    alias("bytes2", "uchar2");
    alias("bytes4", either("unsigned", "ushort2"));
    alias("bytes8", "uint2");
    alias("bytes16", "uint4");
    macro("MOVE", "*(TO T*)(to) = *(FROM const T*)(from)", "(T, TO, to, FROM, from)");
    macro("MOVE_OR_ZERO",
          "*(TO T*)(to) = (valid) ? *(FROM const T*)(from) : " + either("T()", "(T)(0)"),
          "(T, TO, to, FROM, from, valid)");
    // Unsigned division by a constant takes fewer instructions.
    macro("DIV", "(idx)((uidx)(a) / (b))", "(a, b)");
    macro("MOD", "(idx)((uidx)(a) % (b))", "(a, b)");
    function("idx", "least", "idx a, idx b", "return a < b ? a : b;");
    function("idx", "most", "idx a, idx b", "return a > b ? a : b;");
  }

  void floats(const target::Gpu& gpu) {
    macro("float_of_bits", either("__int_as_float", "as_float"));
    macro("bits_of_float", either("__float_as_int", "as_int"));
    for (const std::string name :
         {"sqrt", "exp", "log", "erf", "tanh", "sin", "cos", "floor", "pow", "fmod"}) {
      macro(name + "_f32", either(name + "f", name));
    }
    macro("abs_f32", either("fabsf", "fabs"));
    macro("round_f32", either("rintf", "rint"));
    function("float", "max_f32", "float a, float b", "return a > b || a != a ? a : b;");
    function("float", "min_f32", "float a, float b", "return a < b || a != a ? a : b;");
    function("float", "from_float16", "unsigned short h",
             either(R"(float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x;)",
                    "return vload_half(0, (const half*)&h);"));
    function(
        "unsigned short", "to_float16", "float x",
        either(R"(unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;)",
               "ushort h; vstore_half_rte(x, 0, (half*)&h); return h;"));
    function("float", "from_bfloat16", "unsigned short h",
             "return float_of_bits((unsigned)h << 16);");
    function(
        "unsigned short", "to_bfloat16", "float x",
        gpu.compute_capability >= 80
            ? R"(unsigned short h; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;)"
            : "const unsigned u = bits_of_float(x);\n"
              "  return x != x ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16;");
  }

  void integers() {
    const auto binary = [&](const std::string& name, const std::string& value) {
      function("i64", name + "_i64", "i64 a, i64 b", "return " + value + ";");
    };
    binary("add", "(u64)a + (u64)b");
    binary("sub", "(u64)a - (u64)b");
    binary("mul", "(u64)a * (u64)b");
    binary("div", "b == 0 || b == -1 ? mul_i64(a, b) : a / b");
    binary("fmod", "b == 0 || b == -1 ? 0 : a % b");
    binary("max", "a > b ? a : b");
    binary("min", "a < b ? a : b");
    function("i64", "abs_i64", "i64 a", "return a < 0 ? sub_i64(0, a) : a;");
    function("i64", "pow_i64", "i64 a, i64 b",
             "u64 y = b >= 0 || a == 1 || a == -1, x = a;\n"
             "  for (u64 n = b; n != 0; n >>= 1, x *= x) y *= n & 1 ? x : 1;\n"
             "  return y;");
    function("i64", "truncated", "float x",
             "const i64 top = (u64)-1 >> 1;\n"
             "  return x != x ? 0 : x >= (float)top ? top : x <= -(float)top ? -top - 1 : (i64)x;");
    macro("wrap_int32", "(i64)(int)(x)", "(x)");
    macro("wrap_int8", "(i64)(signed char)(x)", "(x)");
    macro("wrap_uint8", "(i64)(unsigned char)(x)", "(x)");
    function("float", "uniform_f32", "i64 seed, unsigned position",
             "u64 key = seed + 0x9e3779b97f4a7c15;\n"
             "  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;\n"
             "  key = (key ^ key >> 27) * 0x94d049bb133111eb;\n"
             "  key ^= key >> 31;\n"
             "  unsigned bits = position * 0x9e3779b1u + (unsigned)key;\n"
             "  bits = (bits ^ bits >> 16) * 0x7feb352du + (unsigned)(key >> 32);\n"
             "  bits = (bits ^ bits >> 15) * 0x846ca68bu;\n"
             "  return (bits >> 8) * (1.0f / 16777216);");
  }

  /// What only CUDA has: shuffles, asynchronous copies and tensor cores.
  void warps() {
    macro("shuffle_xor", "__shfl_xor_sync(0xffffffffu, x, mask)", "(x, mask)");
    macro("shared_address", "(unsigned)__cvta_generic_to_shared(p)", "(p)");
    for (const int bytes : {4, 8, 16}) {
      // Only the widest copy may bypass L1. The bytes beyond `size` are filled with zeros.
      function("void", fmt::format("copy_async{}", bytes), "void* to, const void* from, int size",
               fmt::format(R"(asm volatile("cp.async.{}.shared.global [%0], [%1], {}, %2;")"
                           "\n    "
                           R"(: : "r"(shared_address(to)), "l"(from), "r"(size) : "memory");)",
                           bytes == 16 ? "cg" : "ca", bytes));
    }
    function("void", "commit_copies", "",
             R"(asm volatile("cp.async.commit_group;" : : : "memory");)");
    macro("await_copies", R"(asm volatile("cp.async.wait_group %0;" : : "n"(newest) : "memory"))",
          "(newest)");
    for (const bool transposed : {false, true}) {
      function(
          "void", transposed ? "load_matrices_transposed" : "load_matrices",
          "int* r, const void* row",
          fmt::format(
              R"(asm volatile("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0, %1, %2, %3}}, [%4];")"
              "\n    "
              R"(: "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");)",
              transposed ? ".trans" : ""));
    }
    function("int", "to_tf32", "float x",
             R"(int r; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r;)");
    mma("float16", "m16n8k16", "f16");
    mma("bfloat16", "m16n8k16", "bf16");
    mma("float32", "m16n8k8", "tf32");
  }

  /// `upper` points to two sums of the thread's row, and `lower` to two of the row 8 below it.
  void mma(const std::string& dtype, const char* shape, const char* type) {
    function(
        "void", "mma_" + dtype, "float* upper, float* lower, const int* a, const int* b",
        fmt::format(R"(asm volatile("mma.sync.aligned.{0}.row.col.f32.{1}.{1}.f32 ")"
                    "\n    "
                    R"("{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};")"
                    "\n    "
                    R"(: "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]))"
                    "\n    "
                    R"(: "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));)",
                    shape, type));
  }

  bool cuda_;
};

void collect_words(std::string_view text, std::set<std::string_view>& words) {
  std::size_t begin = 0;
  for (std::size_t i = 0; i <= text.size(); ++i) {
    if (i < text.size() &&
        (std::isalnum(static_cast<unsigned char>(text[i])) != 0 || text[i] == '_')) {
      continue;
    }
    if (i > begin) words.insert(text.substr(begin, i - begin));
    begin = i + 1;
  }
}

}  // namespace

std::string prelude_for(std::string_view code, const target::Gpu& gpu) {
  const Definitions definitions{gpu};
  std::set<std::string_view> words;
  collect_words(code, words);
  std::string prelude;
  for (auto at = definitions.all.rbegin(); at != definitions.all.rend(); ++at) {
    if (!words.contains(at->first)) continue;
    collect_words(at->second, words);
    prelude.insert(0, at->second + "\n");
  }
  return prelude;
}

}  // namespace aoe::compiler::gpu
