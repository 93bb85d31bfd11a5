#include "compiler/cpu/integer/vectors.h"

namespace aoe::compiler::cpu::integer {
namespace {

constexpr ir::Intrinsic kLoadInts{"load_ints",
                                  "#define load_ints(p) ((ivec)*(const unaligned*)(p))"};
constexpr ir::Intrinsic kStoreInts{"store_ints",
                                   "#define store_ints(p, v) (*(unaligned*)(p) = (vec)(v))"};
constexpr ir::Intrinsic kToFloats{"to_floats",
                                  "#define to_floats(v) __builtin_convertvector(v, vec)"};
constexpr ir::Intrinsic kToInts{"to_ints", "#define to_ints(v) __builtin_convertvector(v, ivec)"};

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

ir::Expr byte_scratch(ir::Builder& code, const std::string& name, std::int64_t bytes,
                      bool constant) {
  const std::int64_t floats = ir::ceil_div(bytes, sizeof(float));
  return as_bytes(constant ? code.prepared(name, floats) : code.shared(name, floats));
}

FlatAxes::FlatAxes(const graph::Dims& extents, const graph::Dims& strides) {
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    if (extents[axis] == 1) continue;
    if (!extents_.empty() && strides[axis] == strides_.back() * extents_.back()) {
      extents_.back() *= extents[axis];
    } else {
      extents_.push_back(extents[axis]);
      strides_.push_back(strides[axis]);
    }
  }
}

ir::Expr FlatAxes::offset(const ir::Expr& index) const {
  ir::Expr total = 0;
  std::int64_t inner = 1;
  for (std::size_t i = 0; i < extents_.size(); inner *= extents_[i++]) {
    const ir::Expr digit = i + 1 == extents_.size() ? index / inner : index / inner % extents_[i];
    total = total + digit * strides_[i];
  }
  return total;
}

}  // namespace aoe::compiler::cpu::integer
