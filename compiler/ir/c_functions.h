// A row of the table of functions that generated C may call.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/expr.h"
#include "target/chip.h"

namespace aoe::kernels::ir {

struct Function {
  Op op;
  std::string name;
  std::vector<Op>
      calls;  ///< Each stands earlier in the table, in its own `variant` or the plain one.
  std::function<std::string(const target::Chip&)> define;
  Type variant = Type::Void;  ///< See `call_for`.
};

using Definition = decltype(Function::define);

Definition same(std::string_view text);
Definition by_isa(std::string_view avx512, std::string_view avx2, std::string_view neon);
Definition define_gather(std::string_view name, std::string_view element);
/// With its loads spelled `load_partial` followed by `suffix`.
Definition define_load_even(const std::string& suffix, const std::string& element);

/// Rounding, sines, powers, int64 arithmetic and random numbers.
std::vector<Function> arithmetic_functions();
/// Conversions, loads and stores for bytes and 16-bit floats.
std::vector<Function> narrow_functions();

}  // namespace aoe::kernels::ir
