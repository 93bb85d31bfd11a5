// Writes a kernel for a GPU as CUDA C or OpenCL C, with no headers.
#pragma once

#include "compiler/generator.h"
#include "compiler/gpu/builder.h"

namespace aoe::compiler::gpu {

/// Leaves `Source::header` empty. The body follows `runtime/device/launch.h`.
Source print(const GpuProgram& program, const target::Gpu& gpu);

}  // namespace aoe::compiler::gpu
