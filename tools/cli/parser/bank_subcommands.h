// Declares `aoe bank` and its subcommands.
#pragma once

#include "tools/cli/parser/subcommands.h"

namespace aoe::cli {

void add_bank(CLI::App& app, Action& action);

}  // namespace aoe::cli
