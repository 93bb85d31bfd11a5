// The types and small functions that generated C is written in, for each instruction set.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compiler/ir/expr.h"
#include "target/chip.h"

namespace aoe::compiler::ir {

/// A function of the prelude, and the element type of its overload.
using Callee = std::pair<Op, Type>;

/// Throws `std::logic_error` if the prelude has no such overload.
std::string_view c_function_name(Callee callee);
/// Defines only the functions that are called, because parsing the rest would slow every compile.
/// `intrinsics` are further definitions to include.
std::string c_prelude(std::set<Callee> called, const std::vector<std::string_view>& intrinsics,
                      const target::Chip& chip, bool takes_sizes);

}  // namespace aoe::compiler::ir
