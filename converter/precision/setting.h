// What choosing a precision needs from the command that asks for it.
#pragma once

#include "bank/location.h"
#include "compiler/generator.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"

namespace aoe::precision {

struct Setting {
  compiler::Target target;  ///< What the file is for.
  int opt_level = 2;
  bank::Location bank;
  tuner::WorkloadOptions options;
  support::Environment environment;
  tuner::Observer observer;
  bool tunes_afterwards = false;  ///< Leave part of the time budget for tuning the chosen kernels.
};

}  // namespace aoe::precision
