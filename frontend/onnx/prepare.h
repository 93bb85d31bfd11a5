// Checks a model's structure, before any shape is known.
#pragma once

#include <cstdint>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

inline constexpr std::int64_t kOldestOpset = 7;
inline constexpr std::int64_t kNewestOpset = 29;
/// Of functions and branches within each other.
inline constexpr int kMaxDepth = 64;

/// Drops the nodes that no output needs, and sorts the others. Throws `std::invalid_argument` on a
/// cycle, a name defined twice or never, and unsupported operators, all of which it lists.
void prepare(ModelDef& model);

}  // namespace aoe::onnx
