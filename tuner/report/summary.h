// The closing table of a tuning run.
#pragma once

#include <string>

#include "tuner/report/report.h"

namespace aoe::tuner {

/// The table, the totals, and what was not tuned and why.
std::string summarize(const Report& report);

}  // namespace aoe::tuner
