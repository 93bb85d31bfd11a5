// Times a dump's whole step. The race worker runs its calls again, on made-up data.
#pragma once

#include <memory>

#include "bank/location.h"
#include "subgraph_dump/workload.h"
#include "tuner/step/whole_step.h"

namespace aoe::tuner {

/// It takes the last step of the first rank, which the workload must have. The context must have a
/// racer by the time that the step is used.
///
/// If the step is slower with the bank, the operators that lose in it go back to PyTorch, or in
/// graph mode the graphs do.
std::unique_ptr<WholeStep> make_dump_step(const dump::Workload& workload, int threads,
                                          bank::Location location, TuneContext& context);

}  // namespace aoe::tuner
