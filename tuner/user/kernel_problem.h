// A user's problem that gives T1's `KernelSpecification`: a kernel in C, OpenCL or CUDA.
#pragma once

#include <memory>

#include "tuner/user/user_problem.h"

namespace aoe::tuner {

/// The setting's chip must be one that runs the kernel's language.
std::unique_ptr<UserProblem> make_kernel_problem(const UserSetting& setting);

}  // namespace aoe::tuner
