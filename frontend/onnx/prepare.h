// Checks a model's structure, before any shape is known.
#pragma once

#include <cstddef>
#include <cstdint>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

inline constexpr std::int64_t kOldestOpset = 1;
inline constexpr std::int64_t kNewestOpset = 29;
/// How deeply functions and branches may be nested.
inline constexpr int kMaxDepth = 64;
/// Limits both the nodes visited and the nodes created: a few nested functions can expand to
/// billions.
inline constexpr std::size_t kMaxNodes = 500'000;

/// Says whether an operator that has no rule is supported all the same.
using OtherOperators = bool (*)(const OperatorId&);

/// Drops the nodes that no output needs, and sorts the others topologically. Throws
/// `std::invalid_argument` on a cycle, on a name that is defined twice or never, and on unsupported
/// operators, which it lists.
void prepare(ModelDef& model, OtherOperators others = nullptr);

}  // namespace aoe::onnx
