// What to tell someone who typed a flag or a command that `aoe` or `atc` does not have.
#pragma once

#include <string>
#include <vector>

namespace aoe::cli {

/// Suggests the one of `known` that it may be a typo for. When `tuning`, it explains Ascend's
/// flags.
std::string explain_unknown(const std::string& argument, const std::vector<std::string>& known,
                            bool tuning, const std::string& program);

}  // namespace aoe::cli
