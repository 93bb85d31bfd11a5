// Host operators compute ONNX nodes in precompiled C++, on tensors of any type and shape. They do
// what generated kernels cannot, and what is too small to be worth a kernel.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "frontend/onnx/definition.h"
#include "runtime/host/value.h"
#include "runtime/threads.h"

namespace aoe::host {

/// An input that the node leaves out is null. There is an output for each of the node's. Throws
/// `std::invalid_argument` with the cause only. Any number of threads may call one at once.
using Operator = std::function<void(std::span<const Value* const> inputs, std::span<Value> outputs,
                                    runtime::Threading threading)>;

/// `node.opset` must be set. Throws `std::invalid_argument` on an attribute that is not valid.
/// Branches and loops are not host operators.
Operator make_operator(const onnx::NodeDef& node);

/// Whether the operator has an implementation of its own. Any other is computed by its rule and the
/// float64 reference, which is far slower than a kernel.
bool is_implemented(const onnx::OperatorId& op);
/// Whether the node may give different results for the same inputs.
bool is_random(const onnx::NodeDef& node);

/// What is known of a tensor before the model runs.
struct StaticType {
  ElementType type = 0;       ///< 0 if it is unknown, or if the value is not a tensor.
  std::optional<Dims> shape;  ///< Empty if the rank is unknown. A size that is not fixed is -1.
};

/// The outputs' types, for an operator that has no rule or whose rule threw `NeedsHost`. It may
/// return fewer than the node has, but kernels can read only outputs whose type and rank it gives.
/// `constants` has the inputs that are known, and null for the others.
std::vector<StaticType> infer_outputs(const onnx::NodeDef& node, std::span<const StaticType> inputs,
                                      std::span<const Value* const> constants);

}  // namespace aoe::host
