// Lets the tuner build and time a model that has open sizes, loops or host operators.
#pragma once

#include "converter/networks.h"
#include "tuner/step/whole_model.h"

namespace aoe::converter {

/// It runs in a session, as the converted model will: on the typical one of the network's samples,
/// or else on random inputs of the typical sizes. The result refers to the arguments.
tuner::WholeModel whole_split_model(const Network& network, const regions::SplitModel& model);

}  // namespace aoe::converter
