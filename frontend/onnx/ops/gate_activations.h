// The activations that a recurrent layer may name.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frontend/onnx/node_context.h"

namespace aoe::onnx {

using GateActivation = std::function<ValueId(ModelBuilder&, ValueId)>;

/// Those that have parameters take them in turn from `activation_alpha` and `activation_beta`.
std::vector<GateActivation> read_gate_activations(NodeContext& op,
                                                  const std::vector<std::string>& names);

}  // namespace aoe::onnx
