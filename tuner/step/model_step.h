// Times whole models against their untuned conversions.
#pragma once

#include <memory>

#include "tuner/step/step_setting.h"
#include "tuner/step/whole_step.h"

namespace aoe::tuner {

/// For `options.models`, whose times are added up. If a model is slower than its untuned
/// conversion, its choices and records go back to the defaults.
std::unique_ptr<WholeStep> make_model_step(const StepSetting& setting);

}  // namespace aoe::tuner
