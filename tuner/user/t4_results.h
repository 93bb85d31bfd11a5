// Writes a problem's trials in T4, the results format that Kernel Tuner and KTT share.
#pragma once

#include <span>
#include <string>

#include "frontend/t1/problem_file.h"
#include "tuner/user/trial_log.h"

namespace aoe::tuner {

std::string to_t4(const t1::ProblemFile& file, const std::string& soc_version,
                  std::span<const LoggedTrial> trials);

}  // namespace aoe::tuner
