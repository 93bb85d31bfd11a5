// Serves any operator that has a rule: the rule builds its graph, and the reference computes that.
#pragma once

#include "runtime/host/implementation.h"

namespace aoe::host {

/// Throws `std::invalid_argument` if the operator has no rule.
Compute compute_by_rule(const onnx::NodeDef& node);

/// The same as `infer_outputs`. It gives nothing unless the type and rank of each input are known,
/// and no size unless all are.
std::vector<StaticType> infer_by_rule(const onnx::NodeDef& node, std::span<const StaticType> inputs,
                                      std::span<const Value* const> constants);

}  // namespace aoe::host
