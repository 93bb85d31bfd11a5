// Tunes a user's problem into the bank, or tries one of its tilings.
#pragma once

#include <string>

#include "tuner/report/report.h"
#include "tuner/user/user_problem.h"

namespace aoe::tuner {

struct TunedProblem {
  Report report;
  std::string t4_results;  ///< Every trial that is known, those of earlier runs too.
};

/// A bad bank or compiler throws `std::invalid_argument` before any trial.
TunedProblem tune_problem(const UserSetting& setting);

/// Builds and checks the tiling, after the default that it is checked against. It leaves the bank
/// alone. Throws `DefaultFailed` if that default fails.
Measurement try_tiling(const UserSetting& setting, const search::Tiling& tiling);

}  // namespace aoe::tuner
