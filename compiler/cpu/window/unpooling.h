// The gradient of max pooling: each window's gradient is added where its index points.
#pragma once

#include <memory>

#include "compiler/cpu/window/problem.h"
#include "compiler/family.h"

namespace aoe::kernels::window {

std::unique_ptr<Generator> make_unpooling(Problem problem, const Target& target);

}  // namespace aoe::kernels::window
