// The types and small functions that generated C is written in. All that differs between
// instruction sets is here.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "compiler/ir/expr.h"
#include "target/chip.h"

namespace aoe::kernels::ir {

/// A function and its variant: see `call_for`.
using Callee = std::pair<Op, Type>;

std::string_view c_function_name(Callee callee);
/// Defines only what is called, as parsing the rest would lengthen every compile.
std::string c_prelude(std::set<Callee> called, const target::Chip& chip, bool takes_sizes);

}  // namespace aoe::kernels::ir
