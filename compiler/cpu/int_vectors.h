// Vectors of int32, and scratch that is addressed in bytes.
#pragma once

#include <cstdint>
#include <string>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu {

inline ir::Type int_vector(const ir::Builder& code) { return ir::kInt32.with_lanes(code.lanes()); }
inline ir::Expr splat_int(const ir::Builder& code, const ir::Expr& value) {
  return ir::promote(value, int_vector(code));
}
/// These two move one whole vector, at a pointer of any type and alignment.
ir::Expr load_ints(const ir::Builder& code, const ir::Expr& pointer);
void store_ints(ir::Builder& code, const ir::Expr& pointer, const ir::Expr& value);
/// These two convert each lane. A vector that has the type already passes through.
ir::Expr to_floats(const ir::Expr& vector);
ir::Expr to_ints(const ir::Expr& vector);

/// A lane with 1 in each half.
inline constexpr std::int64_t kHalfOnes = 0x10001;
/// Each lane's 16-bit halves, times those of `factors`, added up. Only x86 has it.
ir::Expr add_halves(const ir::Expr& vector, const ir::Expr& factors = kHalfOnes);

inline ir::Expr as_bytes(const ir::Expr& pointer) {
  return ir::cast(ir::kUInt8.pointer(), pointer);
}
/// The register tile addresses 32-bit lanes as floats.
inline ir::Expr as_lanes(const ir::Expr& pointer) {
  return ir::cast(ir::kFloat32.pointer(), pointer);
}
/// Scratch that is `prepared` if `constant`, and else `shared`. Only the latter may have an open
/// size.
ir::Expr byte_scratch(ir::Builder& code, const std::string& name, const ir::Expr& bytes,
                      bool constant);

}  // namespace aoe::compiler::cpu
