// Checks a model's structure, before any shape is known.
#pragma once

#include <cstdint>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

inline constexpr std::int64_t kOldestOpset = 7;
inline constexpr std::int64_t kNewestOpset = 29;
/// How deeply functions and branches may be nested.
inline constexpr int kMaxDepth = 64;

/// Drops the nodes that no output needs, and sorts the others topologically. Throws
/// `std::invalid_argument` on a cycle, on a name that is defined twice or never, and on unsupported
/// operators, which it lists.
void prepare(ModelDef& model);

}  // namespace aoe::onnx
