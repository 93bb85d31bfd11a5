// The types, macros and functions that a kernel for a GPU calls. With a kernel's signature, they
// are all that differs between CUDA C and OpenCL C.
#pragma once

#include <string>
#include <string_view>

#include "target/gpu.h"

namespace aoe::kernels::gpu {

/// The definitions that `code` needs, and no others.
std::string prelude_for(std::string_view code, const target::Gpu& gpu);

}  // namespace aoe::kernels::gpu
