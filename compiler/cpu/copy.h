// Copies a box of elements from one layout to another. Packing, padding and layout changes all use
// it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/cpu/micro_kernel/table.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu {

struct CopyAxis {
  ir::Expr count;
  ir::Expr from_stride;
  ir::Expr to_stride;
};

/// Makes a copy pack narrow terms into lanes for a micro-kernel. Each lane of the target gets an
/// element of the source and the terms that follow it, which lie `stride` apart.
struct LaneTerms {
  const MicroKernel* micro_kernel = nullptr;
  std::int64_t stride = 0;
};

/// If one axis is contiguous on both sides, it copies whole vectors. If each side has its own
/// contiguous axis, it transposes tiles. The other axes become loops, nested in the order given.
/// A copy between float32 buffers preserves all bits, and a narrow buffer is converted.
void emit_copy(ir::Builder& code, const ir::Expr& to, const ir::Expr& from,
               std::vector<CopyAxis> axes, std::optional<LaneTerms> lane_terms = {});

/// Sets `count` consecutive floats to `value`.
void emit_fill(ir::Builder& code, const ir::Expr& to, const ir::Expr& count, double value = 0);

}  // namespace aoe::compiler::cpu
