// From the flags that name a user's problem to its file, its chip and the options of its run.
#pragma once

#include "frontend/t1/problem_file.h"
#include "tools/cli/tune_flags.h"

namespace aoe::cli {

// All of these throw `std::invalid_argument`, naming the flag or the field.

/// Refuses the flags that do not go with `--problem`, and those that need it.
void check_problem_flags(const TuneFlags& flags);

t1::ProblemFile read_problem(const ProblemFlags& flags);

/// Takes the file's budget, strategy and log level, where no flag gives them.
void follow_settings(const t1::ProblemFile& file, const TuneFlags& flags, TuneRequest& request);

/// The chip that a kernel's language and the flags choose. Its `soc_version` names the bank.
target::Chip chip_of_problem(const t1::ProblemFile& file, const ProblemFlags& flags,
                             const DeviceFlags& device, const support::Environment& environment);

}  // namespace aoe::cli
