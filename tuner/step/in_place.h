// Judges the finalists of a run's subgraphs inside the whole model or compiled step.
#pragma once

#include <memory>
#include <vector>

#include "tuner/step/step_setting.h"
#include "tuner/step/whole_step.h"

namespace aoe::tuner {

/// Where the budget allows, each subgraph's runners-up get a turn inside `models` before `timer`
/// runs, and one that is faster there replaces the record.
std::unique_ptr<WholeStep> after_finals_in_place(std::unique_ptr<WholeStep> timer,
                                                 std::vector<WholeModel> models,
                                                 const StepSetting& setting);

}  // namespace aoe::tuner
