// Opcodes, and the properties of each operator. The table itself is operators.def.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/formula.h"

namespace aoe::graph {

enum class Opcode : std::uint8_t {
#define AOE_OPERATOR(opcode, ...) opcode,
#include "graph/operators.def"
};

/// The heavy operators: those that have a kernel generator of their own, and so are never part of a
/// chain. Code that treats them one by one switches over this enum, with no default, so that the
/// compiler reports a missing case.
enum class HeavyOpcode : std::uint8_t {
#define AOE_OPERATOR(...)
#define AOE_HEAVY(opcode, ...) opcode = static_cast<std::uint8_t>(Opcode::opcode),
#include "graph/operators.def"  // NOLINT(readability-duplicate-include)
};

enum class OpKind : std::uint8_t {
  // These make up chains.
  Source,  ///< Has no operands, so each kernel that reads it computes it.
  Pointwise,
  Reduction,
  Random,  ///< Depends on its own shape, so no view or broadcast may be moved through it.

  // These are heavy.
  Contraction,
  Pooling,
  Recurrence,
  Embedding,
  Attention,
  Indexing,  ///< Works along one axis.

  // No kernel computes these.
  Alias,   ///< Its result and its operands share memory.
  Opaque,  ///< Nothing is known of it but its operands and results.
};

/// A row of the table.
struct Operator {
  Opcode opcode;
  std::string name;
  OpKind kind;
  std::size_t arity;  ///< The number of operands, not counting optional ones.
  bool heavy = false;
  std::optional<Formula> formula;  ///< Set for pointwise operators.
  /// The positions of the operands in which the formula is discontinuous. A pole, or the edge of
  /// the function's domain, counts as a discontinuity.
  std::vector<std::size_t> discontinuous_in;
  /// Whether a heavy operator's kernel can apply pointwise operators to its result.
  bool takes_epilogue = false;
};

/// All rows, in the order of `Opcode`.
std::span<const Operator> operators();
const Operator& operator_of(Opcode opcode);
/// `Opcode::Opaque` if no row has that name.
Opcode opcode_named(std::string_view name);

}  // namespace aoe::graph
