// Vectors of int32, and scratch that is addressed in bytes.
#pragma once

#include <cstdint>
#include <string>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::integer {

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

inline ir::Expr as_bytes(const ir::Expr& pointer) {
  return ir::cast(ir::kUInt8.pointer(), pointer);
}
/// The register tile addresses 32-bit lanes as floats.
inline ir::Expr as_lanes(const ir::Expr& pointer) {
  return ir::cast(ir::kFloat32.pointer(), pointer);
}
/// Scratch that is `prepared` if `constant`, and else `shared`.
ir::Expr byte_scratch(ir::Builder& code, const std::string& name, std::int64_t bytes,
                      bool constant);

/// Axes that one index counts through in row-major order.
class FlatAxes {
 public:
  FlatAxes() = default;
  FlatAxes(const graph::Dims& extents, const graph::Dims& strides);

  [[nodiscard]] ir::Expr offset(const ir::Expr& index) const;
  /// Whether the offset is a multiple of the index, so that it needs no division.
  [[nodiscard]] bool is_linear() const { return extents_.size() <= 1; }

 private:
  // Innermost first. Axes that continue each other are merged.
  graph::Dims extents_;
  graph::Dims strides_;
};

}  // namespace aoe::compiler::cpu::integer
