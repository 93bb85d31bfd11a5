// Copies a box of floats from one layout to another: the one routine behind packing, padding and
// layout changes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::kernels {

struct CopyAxis {
  ir::Expr count;
  ir::Expr from_stride;
  ir::Expr to_stride;
};

/// Moves vectors where one axis is contiguous on both sides, and transposes tiles where each side
/// has its own. The other axes become loops, nested in the order given. Between two float32
/// buffers bits are preserved; a narrow one is converted. With a `partner`, each float of `to` gets
/// the bits of two bfloat16: an element of `from`, and the one that far on.
void emit_copy(ir::Builder& code, const ir::Expr& to, const ir::Expr& from,
               std::vector<CopyAxis> axes, std::optional<std::int64_t> partner = {});

/// Sets `count` consecutive floats to `value`.
void emit_fill(ir::Builder& code, const ir::Expr& to, const ir::Expr& count, double value = 0);

}  // namespace aoe::kernels
