// Writes a kernel for a GPU as CUDA C or OpenCL C, with no headers.
#pragma once

#include "compiler/gpu/code.h"
#include "compiler/kernels.h"

namespace aoe::kernels::gpu {

/// The source has no header. Its body follows `runtime/device/launch.h`.
Source print(const Program& program, const target::Gpu& gpu);

}  // namespace aoe::kernels::gpu
