// The types, macros and functions that GPU kernels use. Only these and a kernel's signature differ
// between CUDA C and OpenCL C.
#pragma once

#include <string>
#include <string_view>

#include "target/gpu.h"

namespace aoe::compiler::gpu {

/// The definitions that `code` needs, and no others.
std::string prelude_for(std::string_view code, const target::Gpu& gpu);

}  // namespace aoe::compiler::gpu
