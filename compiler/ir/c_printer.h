// Writes a program as header-free C that follows `runtime/abi.h`.
#pragma once

#include <string>

#include "compiler/ir/program.h"
#include "target/chip.h"

namespace aoe::compiler::ir {

std::string print_c(const Program& program, const target::Chip& chip);

}  // namespace aoe::compiler::ir
