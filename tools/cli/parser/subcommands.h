// Declares `aoe`'s subcommands. The one that is typed stores its work in an `Action`.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

namespace aoe::cli {

/// What to run once every flag is parsed. It returns the exit status.
using Action = std::function<int()>;

/// `program` is the path by which `aoe` was called, and `passed_on` the arguments after `--`.
void add_subcommands(CLI::App& app, Action& action, const char* program,
                     const std::vector<std::string>& passed_on);

}  // namespace aoe::cli
