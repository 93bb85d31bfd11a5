// A user's problem that gives `Commands`: any program builds a candidate, and any program runs it.
#pragma once

#include <memory>

#include "tuner/user/user_problem.h"

namespace aoe::tuner {

/// Throws `std::invalid_argument` if `Commands.Time` is no pattern with a group.
std::unique_ptr<UserProblem> make_command_problem(const UserSetting& setting);

}  // namespace aoe::tuner
