#include "compiler/cpu/int_vectors.h"

#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu {
namespace {

constexpr ir::Intrinsic kLoadInts{"load_ints",
                                  "#define load_ints(p) ((ivec)*(const unaligned*)(p))"};
constexpr ir::Intrinsic kStoreInts{"store_ints",
                                   "#define store_ints(p, v) (*(unaligned*)(p) = (vec)(v))"};
constexpr ir::Intrinsic kToFloats{"to_floats",
                                  "#define to_floats(v) __builtin_convertvector(v, vec)"};
constexpr ir::Intrinsic kToInts{"to_ints", "#define to_ints(v) __builtin_convertvector(v, ivec)"};
constexpr ir::Intrinsic kAddHalves{"add_halves", R"(INLINE ivec add_halves(ivec v, ivec factors) {
  __asm__("vpmaddwd %1, %0, %0" : "+v"(v) : "v"(factors));
  return v;
})"};

ir::Expr converted(const ir::Intrinsic& function, ir::Type element, const ir::Expr& vector) {
  const ir::Type type = element.with_lanes(vector.type().lanes);
  return vector.type() == type ? vector : ir::call(function, type, {vector});
}

}  // namespace

ir::Expr load_ints(const ir::Builder& code, const ir::Expr& pointer) {
  return ir::call(kLoadInts, int_vector(code), {pointer});
}

void store_ints(ir::Builder& code, const ir::Expr& pointer, const ir::Expr& value) {
  code.run(kStoreInts, {pointer, value});
}

ir::Expr to_floats(const ir::Expr& vector) { return converted(kToFloats, ir::kFloat32, vector); }

ir::Expr to_ints(const ir::Expr& vector) { return converted(kToInts, ir::kInt32, vector); }

ir::Expr add_halves(const ir::Expr& vector, const ir::Expr& factors) {
  return ir::call(kAddHalves, vector.type(), {vector, ir::promote(factors, vector.type())});
}

ir::Expr byte_scratch(ir::Builder& code, const std::string& name, const ir::Expr& bytes,
                      bool constant) {
  const ir::Expr floats = block_count(bytes, sizeof(float));
  return as_bytes(constant ? code.prepared(name, floats.constant().value())
                           : code.shared(name, floats));
}

}  // namespace aoe::compiler::cpu
