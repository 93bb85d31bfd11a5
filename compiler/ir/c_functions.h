// A row of the table of functions that generated C may call.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/expr.h"
#include "target/chip.h"

namespace aoe::compiler::ir {

struct Function {
  Op op;
  std::string name;
  /// The functions that it calls, in its own overload or in that for float32. Each must come
  /// earlier in the table.
  std::vector<Op> calls;
  std::function<std::string(const target::Chip&)> define;
  Type overload = kFloat32;  ///< The element type that this row is for.
};

using Definition = decltype(Function::define);

/// A definition that is the same on every chip.
Definition same(std::string_view text);
/// The definition for the widest vectors that the chip has.
Definition by_isa(std::string_view avx512, std::string_view avx2, std::string_view neon);
Definition define_gather(std::string_view name, std::string_view element);
/// Defines a load of stride 2, which calls `load_partial` with the given suffix.
Definition define_load_even(const std::string& suffix, const std::string& element);

/// Rounding, sines, powers, int64 arithmetic and random numbers.
std::vector<Function> arithmetic_functions();
/// Conversions, loads and stores for bytes and 16-bit floats.
std::vector<Function> narrow_functions();

}  // namespace aoe::compiler::ir
