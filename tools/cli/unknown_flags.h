// What to tell someone who typed a flag or a command that `aoe` or `atc` does not have.
#pragma once

#include <string>
#include <vector>

namespace aoe::cli {

/// `command` is as it was typed, such as "aoe bank list", and `known` has its flags and
/// subcommands.
std::string explain_unknown(const std::string& argument, const std::vector<std::string>& known,
                            const std::string& command);

}  // namespace aoe::cli
